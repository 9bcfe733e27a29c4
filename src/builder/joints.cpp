#include "builder/joints.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <set>

#include "base/error.h"
#include "base/hash.h"
#include "base/log.h"
#include "builder/candidates.h"
#include "builder/trial.h"
#include "plan/joined_steps.h"

namespace trivet::builder {
namespace {

// In the timing cache, for steps whose own kernels win.
constexpr std::string_view kApart = "apart";
// In milliseconds. A small kernel for two products has more constants to fetch for each block, which repeated runs find
// cached.
constexpr double kLeastGain = 0.002;
// A later step of more would take too much memory to time.
constexpr double kMostBytes = 2e9;

using OpenSteps = std::span<const lower::OpenStep>;

// The last step's joint that does just these steps.
const lower::Joint& joint_of(OpenSteps steps) {
  const lower::Choice& choice = steps.back().choice;
  return std::ssize(steps) == choice.with_previous.earlier_steps() + 1 ? choice.with_previous : choice.extended;
}

// A joint's steps at one choice of the symbols.
struct Group {
  OpenSteps steps;
  const Symbols& symbols;
  std::string key;

  const lower::Joint& joint() const { return joint_of(steps); }
};

class Joiner {
 public:
  explicit Joiner(const Tuning& tuning) : t_(tuning), unjoined_(tuning.plan.steps), users_(tuning.plan.buffers.size()) {
    for (const plan::Step& step : t_.plan.steps) {
      std::vector<plan::BufferId> named;
      for (const plan::Variant& variant : step.variants)
        std::ranges::copy(buffers_of(variant.action), std::back_inserter(named));
      for (const plan::BufferId id : std::set(named.begin(), named.end())) ++users_[id];
    }
    for (const plan::Command& command : t_.plan.script) {
      if (const auto* copy = std::get_if<plan::Copy>(&command)) ++users_[copy->from];
      if (const auto* run = std::get_if<plan::RunSteps>(&command)) borders_.insert({run->first, run->end});
      if (const auto* check = std::get_if<plan::CheckData>(&command))
        borders_.insert({check->steps.first, check->steps.end});
    }
  }

  // A kernel that spares the results of two steps is timed against whatever has won for those two.
  void run(OpenSteps open_steps) {
    for (const bool extending : {false, true}) run(open_steps, extending);
  }

 private:
  void run(OpenSteps open_steps, bool extending) {
    std::vector<std::vector<Group>> by_step;
    std::vector<Group> untimed;
    for (size_t last = 1; last < open_steps.size(); ++last) {
      const OpenSteps steps = joinable(open_steps.first(last + 1), extending);
      if (steps.empty()) continue;
      if (spares_second(steps) != extending || !are_free(steps)) continue;
      // A kernel that spares the same result and no other, and does the next step too, takes this one's place.
      const OpenSteps longer = joinable(open_steps.first(std::min(last + 2, open_steps.size())), extending);
      if (longer.size() > steps.size() && spares(longer, longer.front()) && !spares_second(longer)) continue;
      for (const Group& group : by_step.emplace_back(groups_of(steps))) {
        if (!winners_.contains(group.key) && !choose_without_timing(group)) untimed.push_back(group);
      }
    }
    if (!untimed.empty()) time(untimed);
    for (const std::vector<Group>& groups : by_step) {
      if (!groups.empty()) add_variants(groups);
    }
  }

  // Whether no other kernel reaches into them or out of them.
  bool are_free(OpenSteps steps) const {
    return !joined_.contains(steps.front().step) && !joined_.contains(steps.back().step + 1);
  }

  // Whether the joint's kernels never store the result of this one of its steps.
  static bool spares(OpenSteps steps, const lower::OpenStep& open) {
    const lower::Joint& joint = joint_of(steps);
    if (&open == &steps.back()) return false;
    return &open == &steps.front() ? !joint.stores_between : !joint.stores_second;
  }

  static bool spares_second(OpenSteps steps) { return steps.size() == 3 && spares(steps, steps[1]); }

  // The steps of the last one's joint, or none.
  OpenSteps joinable(OpenSteps steps, bool extending) const {
    const lower::Choice& choice = steps.back().choice;
    const bool extends = extending && !choice.extended.candidates.empty();
    const size_t count = (extends ? choice.extended : choice.with_previous).earlier_steps() + 1;
    return count <= steps.size() && can_join(steps.last(count)) ? steps.last(count) : OpenSteps();
  }

  bool can_join(OpenSteps steps) const {
    const lower::Joint& joint = joint_of(steps);
    const auto is_border = [&](const lower::OpenStep& open) { return borders_.contains(static_cast<int>(open.step)); };
    if (joint.candidates.empty() || steps.front().step + joint.earlier_steps() != steps.back().step ||
        std::ranges::any_of(steps.subspan(1), is_border)) {
      return false;
    }
    const auto is_missed = [&](const lower::OpenStep& open) {
      const plan::BufferId result = result_of(open.choice.reference);
      const bool is_private = t_.plan.buffers[result].kind == plan::BufferKind::Activation && users_[result] == 2;
      return spares(steps, open) && !is_private;
    };
    if (joint.first_of_three && result_of(steps.front().choice.reference) != *joint.first_of_three) return false;
    return result_of(steps[steps.size() - 2].choice.reference) == joint.between &&
           std::ranges::none_of(steps, is_missed);
  }

  std::vector<Group> groups_of(OpenSteps steps) const {
    const std::string code = version_of(joint_of(steps).candidates, t_.backend);
    std::vector<Group> groups;
    for (const Point* point : t_.points.of_step(steps.front())) {
      const Symbols& symbols = point->symbols;
      const auto can_time = [&](const lower::OpenStep& open) {
        return point->can_run[open.step] && open.choice.work.evaluate(symbols) > 0 &&
               total_bytes(t_.plan, open.choice.reference.operands, symbols) <= kMostBytes;
      };
      if (!std::ranges::all_of(steps, can_time)) continue;
      const auto spelled = [&](const lower::OpenStep& open) { return spell_out(open.choice.reference, symbols); };
      groups.push_back({steps, symbols, digest(code + join(steps, "", spelled))});
    }
    return groups;
  }

  const plan::Variant& own_variant(const lower::OpenStep& open, const Symbols& symbols) const {
    return plan::select_variant(t_.plan.steps[open.step], symbols);
  }

  double estimate_apart(const Group& group) const {
    double microseconds = 0;
    for (const lower::OpenStep& open : group.steps) {
      double least = HUGE_VAL;
      for (const lower::Candidate& each : open.choice.candidates) least = std::min(least, each.estimate(group.symbols));
      microseconds += least;
    }
    return microseconds;
  }

  bool choose_without_timing(const Group& group) {
    std::string& winner = winners_[group.key] = kApart;
    const std::string cached = t_.cache.find(group.key).value_or("");
    if (cached == kApart || find_candidate(group.joint().candidates, cached) != nullptr) {
      winner = cached;
      return true;
    }
    if (!t_.cache.allows_misses())
      fail("the timing cache lacks a problem of \"{}\"", t_.plan.steps[group.steps.front().step].name);
    if (t_.device.is_present()) return false;
    double least = estimate_apart(group);
    for (const lower::Candidate& candidate : group.joint().candidates) {
      const double estimate = candidate.estimate(group.symbols);
      if (estimate < least) least = estimate, winner = candidate.tactic;
    }
    return true;
  }

  // What a trial has for a group. Its variants are each of these in turn.
  struct Variants {
    Variants(const Group& group, std::span<const plan::Variant> all)
        : own(all.first(group.steps.size())),
          samplers(all.subspan(own.size(), own.size())),
          storer(all[2 * own.size()]),
          second_storer(all[2 * own.size() + 1]),
          joints(all.subspan(2 * own.size() + 2)) {}

    std::span<const plan::Variant> own, samplers;  // By step
    const plan::Variant &storer, &second_storer;   // Of the first steps' results
    std::span<const plan::Variant> joints;
  };

  static bool checks_first(const Group& group) {
    return group.joint().stores_between || !is_plain_loop(group.steps.front().choice);
  }

  std::vector<plan::Variant> trial_variants(const Group& group, plan::BufferId samples) const {
    std::vector<plan::Variant> variants;
    for (const lower::OpenStep& open : group.steps) variants.push_back(own_variant(open, group.symbols));
    const plan::Action first = variants.front().action;
    for (const lower::OpenStep& open : group.steps) {
      const bool is_used = &open != &group.steps.front() || checks_first(group);
      variants.push_back(
          {0, "check",
           is_used ? t_.backend.loop_action(sampling_loop(open.choice.reference, group.symbols, samples)) : first});
    }
    for (const lower::OpenStep& open : group.steps.first(2)) {
      // A library has a filter of its own, which a trial fills with other values.
      const plan::Action& alone = plan::select_variant(unjoined_[open.step], group.symbols).action;
      variants.push_back({0, "store", plan::is_library_call(alone) ? open.choice.candidates.front().action : alone});
    }
    for (const lower::Candidate& each : group.joint().candidates) variants.push_back({0, each.tactic, each.action});
    return variants;
  }

  void time(const std::vector<Group>& groups) {
    plan::Plan trials{.buffers = t_.plan.buffers};
    const plan::BufferId samples = add_samples(trials);
    for (const Group& group : groups) trials.steps.emplace_back().variants = trial_variants(group, samples);
    t_.backend.link(trials, t_.progress);

    Trial trial(t_.device, trials);
    Winners timed;
    for (size_t i = 0; i < groups.size(); ++i) {
      within(formatted("while timing \"{}\"", t_.plan.steps[groups[i].steps.front().step].name),
             [&] { timed[groups[i].key] = fastest_right(trial, groups[i], trials.steps[i].variants, samples); });
    }
    t_.cache.add(timed);
    for (const Group& group : groups) winners_[group.key] = t_.cache.find(group.key).value_or(timed.at(group.key));
  }

  // Each step's reference reads the result of the one before, which is therefore made last by a kernel that stores it.
  static bool is_right(Trial& trial, const Group& group, const Variants& variants, const plan::Action& joint,
                       plan::BufferId samples) {
    for (size_t i = 0; i < group.steps.size(); ++i) {
      const plan::Action& action = i > 0 || group.joint().stores_between ? joint : variants.storer.action;
      if (i == 0 && !checks_first(group)) {
        trial.time_once({&action});
      } else if (i > 0 && spares(group.steps, group.steps[i])) {
        trial.time_once({&variants.second_storer.action});
      } else if (!trial.is_right(action, group.steps[i].choice.reference, variants.samplers[i].action, samples)) {
        return false;
      }
    }
    return true;
  }

  std::string fastest_right(Trial& trial, const Group& group, std::span<const plan::Variant> all_variants,
                            plan::BufferId samples) const {
    const int in_a_row = runs_in_a_row(estimate_apart(group));
    const Variants variants(group, all_variants);
    const std::span<const plan::Variant> joints = variants.joints;
    std::vector<Actions> rivals;
    for (const plan::Variant& joint : joints) rivals.emplace_back(in_a_row, &joint.action);
    Actions &apart = rivals.emplace_back(), all;
    for (int run = 0; run < in_a_row; ++run) {
      for (const plan::Variant& own : variants.own) apart.push_back(&own.action);
    }
    for (const plan::Variant& variant : all_variants) all.push_back(&variant.action);
    trial.set_up_apart(all, group.symbols);
    const std::vector<double> times = trial.race(rivals, 1);

    std::multimap<double, const plan::Variant*> ranked;
    for (size_t i = 0; i < joints.size(); ++i) ranked.emplace(times[i], &joints[i]);
    const std::string& name = t_.plan.steps[group.steps.front().step].name;
    log(t_.logger, Severity::Verbose, "Timed \"{}\" with the next step: apart {:.2f} us, {}", name,
        times.back() * 1000 / in_a_row, join(ranked, ", ", [&](const auto& entry) {
          return formatted("{} {:.2f} us", entry.second->tactic, entry.first * 1000 / in_a_row);
        }));

    const double least_gain = group.joint().has_small_filters ? 0 : kLeastGain * in_a_row;
    std::string winner(kApart);
    for (const auto& [time, joint] : ranked) {
      const bool wanted = winner == kApart && time + least_gain < times.back();
      if (!wanted && !checks_every_tactic()) break;
      if (is_right(trial, group, variants, joint->action, samples)) {
        if (wanted) winner = joint->tactic;
      } else if (checks_every_tactic()) {
        fail("the tactic {} gives wrong results", joint->tactic);
      } else {
        log(t_.logger, Severity::Warning, "\"{}\": the tactic {} did not match the reference, so it is not used.", name,
            joint->tactic);
      }
    }
    return winner;
  }

  // Each winner serves between the geometric means of its size and its neighbours'.
  void add_variants(const std::vector<Group>& groups) {
    const OpenSteps steps = groups.front().steps;
    const lower::OpenStep& first = steps.front();
    if (!are_free(steps)) return;
    const Dim& work = first.choice.work;
    const auto border = [&](size_t i) {
      const auto at = [&](size_t j) { return static_cast<double>(work.evaluate(groups[j].symbols)); };
      return static_cast<int64_t>(std::sqrt(at(i - 1) * at(i)));
    };
    for (size_t begin = 0, end = 0; begin < groups.size(); begin = end) {
      const std::string& winner = winners_.at(groups[begin].key);
      while (end < groups.size() && winners_.at(groups[end].key) == winner) ++end;
      const lower::Candidate* joint = find_candidate(groups.front().joint().candidates, winner);
      if (joint == nullptr) continue;
      std::optional<Dim> guard;
      if (begin > 0) guard = work - (border(begin) + 1);
      if (end < groups.size()) guard = guard ? min(*guard, border(end) - work) : border(end) - work;

      prepend(first, guard, joint->tactic, joint->action);
      for (const lower::OpenStep& later : steps.subspan(1)) {
        const lower::OpenStep& writer = spares(steps, later) ? steps.back() : later;
        const plan::CudaCall idle{.kernel = std::get<plan::CudaCall>(joint->action).kernel,
                                  .threads = 1,
                                  .arguments = {plan::Address{result_of(writer.choice.reference), 0}}};
        prepend(later, guard, std::string(plan::kJoinedTactic), idle);
        joined_.insert(later.step);
      }
    }
  }

  void prepend(const lower::OpenStep& open, const std::optional<Dim>& guard, std::string tactic,
               plan::Action action) const {
    std::vector<plan::Variant>& variants = t_.plan.steps[open.step].variants;
    if (!guard) variants.clear();
    variants.insert(variants.begin(), {guard.value_or(0), std::move(tactic), std::move(action)});
  }

  const Tuning& t_;
  const std::vector<plan::Step> unjoined_;
  std::vector<int> users_;  // By buffer: the steps and commands that name it
  std::set<int> borders_;   // Steps that may run without the one before them
  Winners winners_;
  std::set<size_t> joined_;  // Steps that an earlier one's kernel does at some sizes
};

}  // namespace

void join_steps(const Tuning& tuning, const std::vector<lower::OpenStep>& open_steps) {
  const auto has_joint = [](const lower::OpenStep& open) { return !open.choice.with_previous.candidates.empty(); };
  if (std::ranges::any_of(open_steps, has_joint)) Joiner(tuning).run(open_steps);
}

}  // namespace trivet::builder
