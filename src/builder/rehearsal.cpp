#include "builder/rehearsal.h"

#include <algorithm>

#include "builder/trial.h"

namespace trivet::builder {
namespace {

constexpr double kLongestRunMilliseconds = 1.5;
constexpr double kSampleMilliseconds = 0.8;
// A tactic must win by more than the noise to displace the one that was fastest alone.
constexpr double kLeastGain = 0.001;

}  // namespace

void rehearse(const plan::Plan& plan, std::span<const int64_t> symbols, std::span<Contest> contests,
              runtime::Device& device, const Progress& progress) {
  Actions best, with_every_buffer;
  for (const plan::Step& step : plan.steps) {
    best.push_back(&step.variants.front().action);
    with_every_buffer.push_back(best.back());
    for (const plan::Variant& variant : step.variants) {
      // A library has buffers of its own.
      if (variant.action.index() != best.back()->index()) with_every_buffer.push_back(&variant.action);
    }
  }
  Trial trial(device, plan);
  trial.set_up(with_every_buffer, symbols);
  const double milliseconds = trial.time_once(best);
  if (milliseconds > kLongestRunMilliseconds) return;
  const int runs = static_cast<int>(kSampleMilliseconds / std::max(milliseconds, 0.1)) + 1;

  for (size_t i = 0; i < contests.size(); ++i) {
    Contest& contest = contests[i];
    std::vector<Actions> rivals(plan.steps[contest.steps.front()].variants.size(), best);
    for (size_t variant = 0; variant < rivals.size(); ++variant) {
      for (const size_t step : contest.steps) rivals[variant][step] = &plan.steps[step].variants[variant].action;
    }
    std::vector<double> times = trial.race(rivals, runs);
    contest.milliseconds = times;
    times.front() *= 1 - kLeastGain;
    contest.winner = std::min_element(times.begin(), times.end()) - times.begin();
    best = rivals[contest.winner];
    if (progress) progress("Timing the network", i + 1, contests.size());
  }
}

}  // namespace trivet::builder
