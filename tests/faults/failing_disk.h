// Replaces the functions of libc that write files, so that a test can fail any one call.
//
// Preloaded, it starts with FAILING_DISK="TURN STAYS_BROKEN HAS_UNNAMED_FILES" for the working folder, and prints the
// name of the call that it failed as the process ends.
#pragma once

namespace trivet::testing {

struct DiskFault {
  int turn = 0;                   // 1 is the next call, and 0 is none.
  bool stays_broken = false;      // Whether all those after it fail too
  bool has_unnamed_files = true;  // O_TMPFILE
};

// From now on, calls that write in this folder are counted, and one fails with ENOSPC. Writes there are also
// interrupted and cut short, which must do no harm. One thread at a time may write.
void break_disk(const char* folder, DiskFault fault);
// Ends that. Returns the first call that failed, or null if its turn never came.
const char* mend_disk();

}  // namespace trivet::testing
