// For keeping several streams busy. A CPU does each piece of work before its call returns, so it needs none of this.
#pragma once

#include <functional>

#include "trivet/device.h"
#include "trivet/status.h"

namespace trivet {

// What is queued on the stream from now on starts after the event. The host does not wait.
Status wait_for(Stream& stream, const Event& event);

// A thread that waits for it sleeps. For Device::create_event()'s it spins, and so goes on sooner.
Result<Event> create_sleeping_event(const Device& device);

// Queues again what was captured, with the same addresses. The contexts and the memory that it uses must outlive it.
using Replay = std::function<Status(Stream& stream)>;

// Records in a CUDA graph what `work` queues on the stream, and does not run it. It fails on a CPU, and if the work
// waits or allocates. No thread may release the device's memory meanwhile.
Result<Replay> capture(Stream& stream, const std::function<Status()>& work);

}  // namespace trivet
