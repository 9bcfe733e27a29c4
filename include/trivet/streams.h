// For keeping several streams busy. A CPU does each piece of work before its call returns, so it needs none of this.
#pragma once

#include <functional>
#include <optional>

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

// On Hopper a kernel starts while those before it still run. That shortens one stream's runs, but takes room from other
// streams. This limits how many in a row do so, in all the device's contexts; at first there is no limit.
Status limit_lookahead(const Device& device, std::optional<int> kernels);

}  // namespace trivet
