// Replaces operator new, so that a test can fail any one call, on any thread.
#pragma once

#include <cstdint>
#include <vector>

#include "faults/support.h"

namespace trivet::testing {

inline constexpr int64_t kNever = -1;

// Allocations are numbered from 0, from now on. With `stays_full`, all those after the one that fails do too.
void break_heap(int64_t allocation, bool stays_full);
// Ends that. Returns how many were asked for.
int64_t mend_heap();

// Between these two, notes the number of each allocation whose nearest callers the process has not noted before.
void start_noting_call_sites();
std::vector<int64_t> stop_noting_call_sites();

// From now on the fake driver's own allocations are spared, and its objects are counted.
void watch_fake_driver();

struct HeldMemory {
  int64_t blocks = 0, driver_objects = 0;
};
HeldMemory held_memory();

// Makes a subject, and calls `act` on it while one allocation fails. That must be reported, or do no harm. `check` then
// gets the subject and the result. Afterwards all memory must have been freed, and all of the driver's objects.
template <class Make, class Act, class Check>
class AllocationTrials {
 public:
  AllocationTrials(Make make, Act act, Check check) : make_(make), act_(act), check_(check) {
    run(kNever, false);  // Tables that are made once, and kept, are no leak.
  }

  // Fails it alone, and then with all that follow. False if its turn never came, or the test has failed.
  bool fail(int64_t allocation) {
    const HeldMemory before = held_memory();
    const bool had_turn = run(allocation, false) > allocation && run(allocation, true) > allocation;
    const HeldMemory after = held_memory();
    EXPECT_EQ(after.blocks, before.blocks);
    EXPECT_EQ(after.driver_objects, before.driver_objects);
    if (::testing::Test::HasFailure()) ADD_FAILURE() << "at allocation " << allocation;
    return had_turn && !::testing::Test::HasFailure();
  }

  std::vector<int64_t> at_new_call_sites() {
    auto subject = make_();
    break_heap(kNever, false);
    start_noting_call_sites();
    const auto result = act_(subject);
    return stop_noting_call_sites();
  }

 private:
  int64_t run(int64_t allocation, bool stays_full) {
    auto subject = make_();
    break_heap(allocation, stays_full);
    auto result = act_(subject);
    const int64_t asked = mend_heap();
    const bool has_failed = allocation != kNever && allocation < asked;
    if (!result && (!has_failed || result.message().find("out of memory") == std::string::npos)) {
      ADD_FAILURE() << result.message();
    }
    check_(subject, result);
    return asked;
  }

  Make make_;
  Act act_;
  Check check_;
};

template <class Make, class Act, class Check>
void fail_each_allocation(Make make, Act act, Check check) {
  AllocationTrials trials(make, act, check);
  int64_t allocation = 0;
  while (trials.fail(allocation)) ++allocation;
  EXPECT_GT(allocation, 0);
}

}  // namespace trivet::testing
