#include "builder/guard/blame.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace trivet::builder {
namespace {

constexpr int kMostBlamingTrials = 48;
constexpr int kMostPruningTrials = 12;

// Suspects, the likeliest first, and the error that they cause when they alone are low. Measured so, one overflow
// cannot hide another, and a small error is not lost in the scatter of a large one.
struct Part {
  Group members;
  double blame = 0;
  bool is_measured = false;
  size_t least_head = 1;  // Doubles at each split, so that misleading own errors cannot make the search linear.
};

class Search {
 public:
  Search(std::span<const Suspect> suspects, const Measure& rough, const Measure& exact)
      : suspects_(suspects), rough_(rough), exact_(exact), blame_(suspects.size()), is_proven_(suspects.size()) {}

  Group run() {
    Group order(suspects_.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(order, std::greater<>(), [&](size_t suspect) { return weight(suspect); });
    assign_blame(order);
    std::ranges::stable_sort(order, std::greater<>(),
                             [&](size_t suspect) { return blame_[suspect] / suspects_[suspect].cost; });
    const auto end_of_raised = order.begin() + static_cast<ptrdiff_t>(fewest_that_suffice(order));
    low_.assign(end_of_raised, order.end());

    // The last was just seen to be needed.
    Group doubtful(order.begin(), end_of_raised - 1);
    std::erase_if(doubtful, [&](size_t suspect) { return is_proven_[suspect] && blame_[suspect] > 1; });
    std::ranges::stable_sort(doubtful, {}, [&](size_t suspect) { return blame_[suspect]; });
    trials_left_ = kMostPruningTrials;
    lower_again(doubtful);

    order.erase(end_of_raised, order.end());
    std::erase_if(order, [&](size_t suspect) { return std::ranges::count(low_, suspect) != 0; });
    return order;
  }

 private:
  double weight(size_t suspect) const { return std::clamp(suspects_[suspect].own_error, 1e-12, 1e3); }

  double weight(const Group& group) const {
    return std::accumulate(group.begin(), group.end(), 0.0, [&](double sum, size_t one) { return sum + weight(one); });
  }

  Part measured(Group members) {
    --trials_left_;
    const double blame = std::max(rough_(members) - rough_floor_, 0.0) * scale_;
    return {std::move(members), blame, true};
  }

  // Where the own errors say that half of the blame lies. Independent errors add as squares, so a harmless head leaves
  // the rest to the tail with no trial.
  std::pair<Part, Part> split(const Part& part) {
    const Group& members = part.members;
    size_t count = 0;
    for (double rest = weight(members) / 2; count < members.size() / 2 && (rest > 0 || count < part.least_head);) {
      rest -= weight(members[count++]);
    }
    const auto middle = members.begin() + static_cast<ptrdiff_t>(count);
    const Part head = measured({members.begin(), middle});
    Part tail{{middle, members.end()}, part.blame - head.blame};
    if (head.blame >= part.blame / 2) tail = measured(tail.members);
    tail.least_head = 2 * part.least_head;
    return {head, tail};
  }

  // Splits the worst part, again and again, until those that are left cannot matter.
  void assign_blame(const Group& all) {
    floor_ = exact_({});
    rough_floor_ = rough_({});
    const double total = exact_(all) - floor_;
    const double scale = total / (rough_(all) - rough_floor_);
    if (std::isfinite(scale) && scale > 0) scale_ = scale;

    std::vector<Part> parts{{all, total, true}};
    const auto open_blame = [](const Part& part) { return part.members.size() > 1 ? part.blame : 0; };
    for (trials_left_ = kMostBlamingTrials; trials_left_ > 0;) {
      double open = 0;
      for (const Part& part : parts) open += open_blame(part);
      if (open <= (1 - floor_) / 2) break;
      Part& worst = *std::ranges::max_element(parts, {}, open_blame);
      auto [head, tail] = split(worst);
      worst = std::move(head);
      parts.push_back(std::move(tail));
    }
    for (const Part& part : parts) {
      const double per_weight = part.blame / weight(part.members);
      for (const size_t suspect : part.members) {
        blame_[suspect] = per_weight * weight(suspect);
        is_proven_[suspect] = part.is_measured && part.members.size() == 1;
      }
    }
  }

  // Of many trials some are lucky, and the search would end on one of those. So a trial that is better than the blame
  // foretold is only half believed.
  bool passes(const Group& low) {
    double foretold = floor_;
    for (const size_t suspect : low) foretold += blame_[suspect];
    const double seen = exact_(low);
    const double error = std::sqrt(seen * std::clamp(foretold, seen, 4 * seen));
    if (error <= 1) slack_ = 1 - error;
    return error <= 1;
  }

  // How many of the first must be raised. It starts where the blame says, and takes growing steps from there.
  size_t fewest_that_suffice(const Group& order) {
    size_t guess = order.size();
    for (double error = floor_; guess > 1 && error + blame_[order[guess - 1]] <= 1;) error += blame_[order[--guess]];
    size_t too_few = 0;
    size_t enough = order.size();
    slack_ = 1 - floor_;
    for (size_t step = 1; enough - too_few > 1; step *= 2) {
      guess = std::clamp(guess, too_few + 1, enough - 1);
      const bool suffices = passes({order.begin() + static_cast<ptrdiff_t>(guess), order.end()});
      (suffices ? enough : too_few) = guess;
      const size_t stride = std::min(step, (enough - too_few) / 2);
      guess = suffices ? guess - stride : guess + stride;
    }
    return enough;
  }

  // Some were raised on a guess, or only because they came before one that is needed.
  void lower_again(Group group) {
    std::erase_if(group, [&](size_t suspect) { return blame_[suspect] > 2 * slack_ && blame_[suspect] <= 1; });
    if (group.empty() || trials_left_ <= 0) return;
    --trials_left_;
    Group low = low_;
    low.insert(low.end(), group.begin(), group.end());
    if (passes(low)) {
      low_ = std::move(low);
    } else if (group.size() > 1) {
      const auto middle = group.begin() + static_cast<ptrdiff_t>(group.size() / 2);
      lower_again({group.begin(), middle});
      lower_again({middle, group.end()});
    }
  }

  std::span<const Suspect> suspects_;
  const Measure& rough_;
  const Measure& exact_;
  double floor_ = 0, rough_floor_ = 0;  // With all raised
  double scale_ = 1;                    // From rough to exact
  double slack_ = 0;                    // What the last choice that passed left of the allowed error
  std::vector<double> blame_;
  std::vector<bool> is_proven_;
  Group low_;
  int trials_left_ = 0;
};

}  // namespace

Group choose_raised(std::span<const Suspect> suspects, const Measure& rough, const Measure& exact) {
  return Search(suspects, rough, exact).run();
}

}  // namespace trivet::builder
