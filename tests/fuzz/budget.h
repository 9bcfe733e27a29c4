// Runs what is cheap. A valid model may compute for a year, or loop for ever, and that is no finding.
#pragma once

#include <memory>
#include <new>

#include "base/interrupt.h"
#include "fuzz/target.h"
#include "runtime/engine.h"
#include "trivet/interrupt.h"

namespace trivet::fuzz {

// A CPU of one thread. It refuses to prepare steps of many operations, or to allocate more than a few megabytes.
std::shared_ptr<runtime::Device> small_cpu();

// Throws if the plan's recipes, or the sizes that it computes on the host, take many operations.
void require_cheap_host_work(const plan::Plan& plan);

// Twice in one context, at two of the shapes that the engine takes. The second goes on after any error of the first.
void run_small_inputs(const std::shared_ptr<runtime::Engine>& engine);

// Stops a build, or the loops of a script, as Ctrl-C would after a fifth of a second.
InterruptCheck deadline();

// Whether `work` ends with no Error, within its time and memory.
template <class Work>
bool finishes(Work work) {
  const InterruptCheck check = deadline();
  try {
    return succeeds(work);
  } catch (const Interrupted&) {
    return false;
  } catch (const std::bad_alloc&) {
    return false;
  }
}

}  // namespace trivet::fuzz
