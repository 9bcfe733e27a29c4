#include "builder/tuner.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>
#include <set>

#include "base/error.h"
#include "base/hash.h"
#include "base/log.h"
#include "builder/candidates.h"
#include "builder/joints.h"
#include "builder/rehearsal.h"
#include "builder/trial.h"
#include "builder/tuning_points.h"
#include "plan/commands.h"

namespace trivet::builder {
namespace {

constexpr size_t kMostTimed = 14;
// Timed alone, tactics that are this close to the fastest may still beat it among the network's other steps.
constexpr size_t kMostFinalists = 6;
constexpr double kFinalistMargin = 1.4;
// The tactic of a step whose tuned kernels all failed their check.
constexpr std::string_view kFallback = lower::kLoopTactic;

// One step at one choice of the symbols. Equal layers share it.
struct Problem {
  const lower::OpenStep* open;
  const Point& point;
  std::string key;
  std::vector<const lower::Candidate*> candidates;  // The most promising first

  // The choice's, and then those of the candidates that have their own.
  std::vector<const plan::LoopCall*> references() const {
    std::vector<const plan::LoopCall*> calls{&open->choice.reference};
    for (const lower::Candidate* candidate : candidates) {
      if (candidate->own_reference) calls.push_back(&*candidate->own_reference);
    }
    return calls;
  }
};

std::vector<const lower::Candidate*> most_promising(const lower::Choice& choice, const Symbols& symbols) {
  std::multimap<double, const lower::Candidate*> ranked;
  for (const lower::Candidate& candidate : choice.candidates) {
    if (!candidate.own_reference) ranked.emplace(candidate.estimate(symbols), &candidate);
  }
  std::vector<const lower::Candidate*> candidates;
  for (const auto& [estimate, candidate] : ranked) {
    const bool worth_it = candidates.empty() || (std::isfinite(estimate) && candidates.size() < kMostTimed);
    if (worth_it || checks_every_tactic()) candidates.push_back(candidate);
  }
  for (const lower::Candidate& candidate : choice.candidates) {
    if (candidate.own_reference) candidates.push_back(&candidate);
  }
  return candidates;
}

// For a step that can be timed nowhere. Its sizes may be impossible at these symbols.
const std::string& tactic_by_estimate(const lower::Choice& choice, const Symbols& symbols) {
  try {
    return most_promising(choice, symbols).front()->tactic;
  } catch (const Error&) {
    return choice.candidates.front().tactic;
  }
}

// Of one step's problems, the one whose work is closest to that at these symbols.
const Problem& nearest(const std::vector<Problem>& problems, const Symbols& symbols) {
  const Dim& work = problems.front().open->choice.work;
  const auto scale = [&](const Symbols& at) { return std::log1p(static_cast<double>(work.evaluate(at))); };
  return *std::ranges::min_element(problems, {}, [&](const Problem& each) {
    return each.point.symbols == symbols ? -1 : std::abs(scale(each.point.symbols) - scale(symbols));
  });
}

// Where a library competed, either its packing of the constants or the other kernels' may be left with no reader.
void drop_unused_constants(lower::Lowered& lowered) {
  plan::Plan& plan = lowered.plan;
  std::set<plan::BufferId> unused;
  for (const lower::OpenStep& open : lowered.open_steps) {
    for (const lower::Candidate& candidate : open.choice.candidates) {
      if (!candidate.own_reference) continue;
      unused.insert(candidate.own_reference->operands.begin(), candidate.own_reference->operands.end());
      unused.insert(open.choice.reference.operands.begin(), open.choice.reference.operands.end());
    }
  }
  std::erase_if(unused, [&](plan::BufferId id) { return plan.buffers[id].kind != plan::BufferKind::Packed; });
  if (unused.empty()) return;
  for (const plan::Step& step : plan.steps) {
    for (const plan::Variant& variant : step.variants) {
      for (const plan::BufferId id : plan::buffers_of(variant.action)) unused.erase(id);
    }
  }
  std::erase_if(plan.recipes, [&](const plan::LoopCall& recipe) { return unused.contains(result_of(recipe)); });
  // Buffers go by number, so each keeps its place.
  for (const plan::BufferId id : unused) plan.buffers[id] = {plan::BufferKind::Activation, DType::UInt8, {0}};
}

class Tuner {
 public:
  Tuner(plan::Plan& plan, lower::Backend& backend, runtime::Device& device, BuildTimings& cache, const Logger& logger)
      : plan_(plan), backend_(backend), device_(device), cache_(cache), logger_(logger), points_(plan, device.pool()) {}

  void run(const std::vector<lower::OpenStep>& open_steps, const Progress& progress) {
    std::vector<std::vector<Problem>> by_step;
    std::vector<Problem> unsolved;
    for (const lower::OpenStep& open : open_steps) {
      std::vector<Problem> problems = is_plain_loop(open.choice) ? std::vector<Problem>() : problems_of(open);
      if (problems.empty()) {
        estimate(open);
        continue;
      }
      for (const Problem& problem : by_step.emplace_back(std::move(problems))) {
        if (finalists_.contains(problem.key)) continue;
        finalists_[problem.key] = {};
        if (!take_from_cache(problem)) unsolved.push_back(problem);
      }
    }
    if (!unsolved.empty() && !cache_.allows_misses()) {
      fail("the timing cache lacks {} of {} problems, such as that of \"{}\"", unsolved.size(), finalists_.size(),
           plan_.steps[unsolved.front().open->step].name);
    }
    if (!std::ranges::all_of(open_steps, is_plain_loop, &lower::OpenStep::choice)) {
      log(logger_, Severity::Info, "{} {} distinct problems; {} more are in the timing cache.",
          device_.is_present() ? "Tuning" : "Estimating", unsolved.size(), finalists_.size() - unsolved.size());
    }
    if (!device_.is_present()) {
      for (const Problem& problem : unsolved) finalists_[problem.key] = {problem.candidates.front()->tactic};
      unsolved.clear();  // A guess is no timing, and stays out of the cache.
    }
    if (!unsolved.empty()) {
      time_alone(unsolved, progress);
      for (const Point* point : points_to_rehearse(unsolved)) {
        if (can_rehearse(*point)) time_in_network(by_step, point->symbols, progress);
      }
    }
    share_winners(unsolved);
    for (const std::vector<Problem>& problems : by_step) set_variants(problems);
    join_steps({plan_, points_, backend_, device_, cache_, logger_, progress}, open_steps);
  }

  void estimate(const lower::OpenStep& open) {
    const std::string& tactic = tactic_by_estimate(open.choice, points_.optima().front()->symbols);
    plan_.steps[open.step].variants = {variant_for(open.choice, tactic)};
  }

 private:
  const std::string& winner(const Problem& problem) const { return finalists_.at(problem.key).front(); }

  bool take_from_cache(const Problem& problem) {
    const std::string cached = cache_.find(problem.key).value_or("");
    if (cached != kFallback && find_candidate(problem.open->choice.candidates, cached) == nullptr) return false;
    finalists_[problem.key] = {cached};
    return true;
  }

  // Of builds that run at once, the first to finish decides for all.
  void share_winners(const std::vector<Problem>& timed) {
    Winners winners;
    for (const Problem& problem : timed) winners[problem.key] = winner(problem);
    cache_.add(winners);
    for (const Problem& problem : timed) take_from_cache(problem);
  }

  plan::Variant variant_for(const lower::Choice& choice, const std::string& tactic) {
    const lower::Candidate* candidate = find_candidate(choice.candidates, tactic);
    return {0, tactic, candidate != nullptr ? candidate->action : backend_.loop_action(choice.reference)};
  }

  std::vector<Problem> problems_of(const lower::OpenStep& open) {
    const std::string code = version_of(open.choice.candidates, backend_);
    std::vector<Problem> problems;
    for (const Point* point : points_.of_step(open)) {
      problems.push_back({&open, *point, digest(code + spell_out(open.choice.reference, point->symbols)),
                          most_promising(open.choice, point->symbols)});
    }
    return problems;
  }

  void time_alone(const std::vector<Problem>& problems, const Progress& progress) {
    // One plan holds everything that will be tried, so that all its kernels compile at once.
    plan::Plan trials{.buffers = plan_.buffers};
    const plan::BufferId samples = add_samples(trials);
    for (const Problem& problem : problems) {
      std::vector<plan::Variant>& variants = trials.steps.emplace_back().variants;
      for (const lower::Candidate* candidate : problem.candidates) {
        variants.push_back({0, candidate->tactic, candidate->action});
      }
      for (const plan::LoopCall* reference : problem.references()) {
        variants.push_back(
            {0, "check", backend_.loop_action(sampling_loop(*reference, problem.point.symbols, samples))});
      }
    }
    backend_.link(trials, progress);

    Trial trial(device_, trials);
    for (size_t i = 0; i < problems.size(); ++i) {
      const std::vector<plan::Variant>& variants = trials.steps[i].variants;
      within(formatted("while timing \"{}\"", plan_.steps[problems[i].open->step].name),
             [&] { finalists_[problems[i].key] = fastest_right(trial, problems[i], variants, samples); });
      if (progress) progress("Timing tactics", i + 1, problems.size());
    }
  }

  std::string title_of(const Problem& problem) const {
    const auto& describe = problem.open->choice.describe;
    return formatted("\"{}\" [{}]", plan_.steps[problem.open->step].name,
                     describe ? describe(problem.point.symbols) : "");
  }

  // The variants are the candidates, and then a sampler for each of the problem's references.
  std::vector<std::string> fastest_right(Trial& trial, const Problem& problem, std::span<const plan::Variant> variants,
                                         plan::BufferId samples) const {
    const int in_a_row = runs_in_a_row(problem.candidates.front()->estimate(problem.point.symbols));
    const size_t count = problem.candidates.size();
    Actions all;
    for (const plan::Variant& variant : variants) all.push_back(&variant.action);
    trial.set_up_apart(all, problem.point.symbols);
    std::vector<const plan::Variant*> entrants;
    std::vector<Actions> rivals;
    for (const plan::Variant& variant : variants.first(count)) {
      if (const std::optional<std::string> refusal = trial.refusal_of(variant.action)) {
        log(logger_, Severity::Verbose, "Left {} out of {}: {}", variant.tactic, title_of(problem), *refusal);
        continue;
      }
      entrants.push_back(&variant);
      rivals.emplace_back(in_a_row, &variant.action);
    }
    const std::vector<const plan::LoopCall*> references = problem.references();
    const auto is_right = [&](const plan::Variant& variant) {
      const auto& own = problem.candidates[&variant - variants.data()]->own_reference;
      const size_t i = own ? std::ranges::find(references, &*own) - references.begin() : 0;
      return trial.is_right(variant.action, *references[i], variants[count + i].action, samples);
    };
    const std::vector<double> times = trial.race(rivals, 1);
    std::multimap<double, const plan::Variant*> ranked;
    for (size_t i = 0; i < times.size(); ++i) ranked.emplace(times[i] / in_a_row, entrants[i]);

    const std::string& step = plan_.steps[problem.open->step].name;
    log(logger_, Severity::Verbose, "Timed {}: {}", title_of(problem), join(ranked, ", ", [&](const auto& entry) {
          const lower::Candidate& candidate = *problem.candidates[entry.second - variants.data()];
          return formatted("{} {:.2f} us (estimated {:.2f})", candidate.tactic, entry.first * 1000,
                           candidate.estimate(problem.point.symbols));
        }));

    std::vector<std::string> finalists;
    for (const auto& [time, variant] : ranked) {
      const bool wanted =
          finalists.empty() || (finalists.size() < kMostFinalists && time < kFinalistMargin * ranked.begin()->first);
      if (!wanted && !checks_every_tactic()) break;
      if (is_right(*variant)) {
        if (wanted) finalists.push_back(variant->tactic);
      } else if (checks_every_tactic()) {
        fail("the tactic {} gives wrong results", variant->tactic);
      } else {
        log(logger_, Severity::Warning, "\"{}\": the tactic {} did not match the reference, so it is not used.", step,
            variant->tactic);
      }
    }
    if (finalists.empty()) finalists.emplace_back(kFallback);
    return finalists;
  }

  // The optima, and every other point too if the network has few distinct layers.
  std::vector<const Point*> points_to_rehearse(const std::vector<Problem>& problems) const {
    constexpr size_t kFewProblems = 64;
    std::vector<const Point*> points = points_.optima();
    for (const Problem& problem : problems) {
      if (problems.size() > kFewProblems) break;
      if (std::ranges::count(points, &problem.point) == 0) points.push_back(&problem.point);
    }
    return points;
  }

  // A network that touches more memory is too slow to gain from a rehearsal.
  bool can_rehearse(const Point& point) const {
    constexpr double kMostBytes = 4e9;
    if (!plan::has_plain_script(plan_) || !point.is_accepted || std::ranges::count(point.is_stray, true) > 0)
      return false;
    std::vector<plan::BufferId> buffers(plan_.buffers.size());
    std::iota(buffers.begin(), buffers.end(), 0);
    return total_bytes(plan_, buffers, point.symbols) <= kMostBytes;
  }

  void time_in_network(const std::vector<std::vector<Problem>>& by_step, const Symbols& symbols,
                       const Progress& progress) {
    plan::Plan network{.buffers = plan_.buffers, .steps = plan_.steps};
    std::map<std::string, size_t> contest_of_key;
    std::vector<const Problem*> contested;
    std::vector<Contest> contests;
    for (const std::vector<Problem>& problems : by_step) {
      const Problem& problem = nearest(problems, symbols);
      const std::vector<std::string>& tactics = finalists_.at(problem.key);
      for (const std::string& tactic : tactics) {
        network.steps[problem.open->step].variants.push_back(variant_for(problem.open->choice, tactic));
      }
      if (tactics.size() == 1 || problem.point.symbols != symbols) continue;
      const size_t contest = contest_of_key.emplace(problem.key, contests.size()).first->second;
      if (contest == contests.size()) {
        contests.emplace_back();
        contested.push_back(&problem);
      }
      contests[contest].steps.push_back(problem.open->step);
    }
    if (contests.empty()) return;
    backend_.link(network, progress);
    rehearse(network, symbols, contests, device_, progress);
    for (size_t i = 0; i < contests.size(); ++i) {
      const Contest& contest = contests[i];
      std::vector<std::string>& tactics = finalists_.at(contested[i]->key);
      if (contest.milliseconds.empty()) continue;
      log(logger_, Severity::Verbose, "Timed the network with {} of {}: {}", contest.steps.size(),
          title_of(*contested[i]), join(tactics, ", ", [&](const std::string& tactic) {
            return formatted("{} {:.2f} us", tactic, contest.milliseconds[&tactic - tactics.data()] * 1000);
          }));
      std::swap(tactics.front(), tactics[contest.winner]);
    }
  }

  // Each winner serves up to the geometric mean of its problem's size and the next one's.
  void set_variants(const std::vector<Problem>& problems) {
    const lower::Choice& choice = problems.front().open->choice;
    std::vector<plan::Variant>& variants = plan_.steps[problems.front().open->step].variants;
    const auto work = [&](size_t i) { return static_cast<double>(choice.work.evaluate(problems[i].point.symbols)); };
    for (size_t i = 0; i < problems.size(); ++i) {
      const bool last = i + 1 == problems.size();
      if (!last && winner(problems[i]) == winner(problems[i + 1])) continue;
      variants.push_back(variant_for(choice, winner(problems[i])));
      if (!last) variants.back().guard = static_cast<int64_t>(std::sqrt(work(i) * work(i + 1))) - choice.work;
    }
  }

  plan::Plan& plan_;
  lower::Backend& backend_;
  runtime::Device& device_;
  BuildTimings& cache_;
  const Logger& logger_;
  TuningPoints points_;
  std::map<std::string, std::vector<std::string>> finalists_;  // By key, the best first
};

}  // namespace

void tune(lower::Lowered& lowered, lower::Backend& backend, runtime::Device& device, BuildTimings& cache,
          const Progress& progress, const Logger& logger) {
  Tuner(lowered.plan, backend, device, cache, logger).run(lowered.open_steps, progress);
  drop_unused_constants(lowered);
}

void choose_by_estimates(lower::Lowered& lowered, lower::Backend& backend, runtime::Device& device,
                         BuildTimings& cache) {
  const Logger silent;
  Tuner tuner(lowered.plan, backend, device, cache, silent);
  for (const lower::OpenStep& open : lowered.open_steps) tuner.estimate(open);
  drop_unused_constants(lowered);
}

}  // namespace trivet::builder
