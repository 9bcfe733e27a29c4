#include "lane.h"

#include "check.h"

namespace trivet::cli {

Origin::Origin(const Device& device) : event(check(device.create_event())) {
  Stream stream = check(device.create_stream());
  check(stream.record(event));
  check(event.synchronize());
  clock = {};
}

Lane::Lane(const Device& device, BoundContext& bound, int number, const Options& options)
    : device_(device),
      bound_(bound),
      number_(number),
      copies_(!options.no_data_transfers),
      may_sleep_(!options.spin_wait),
      compute_(check(device.create_stream())),
      in_(options.expose_dma || !copies_ ? compute_ : check(device.create_stream())),
      out_(options.expose_dma || !copies_ ? compute_ : check(device.create_stream())) {
  create_events(/*sleeps=*/false);
}

void Lane::create_events(bool sleeps) {
  for (Query& query : queries_) {
    for (Span* span : {&query.copy_in, &query.compute, &query.copy_out}) {
      *span = {check(device_.create_event()), check(device_.create_event())};
    }
    if (sleeps) (copies_ ? query.copy_out : query.compute).end = check(create_sleeping_event(device_));
  }
}

void Lane::prime() {
  copy_in_now();
  Span timed = queries_.front().compute;
  for (int run = 0; run < 3; ++run) {
    check(compute_.record(timed.start));
    check(bound_.context.enqueue(compute_.handle()));
    check(compute_.record(timed.end));
  }
  check(compute_.synchronize());
  const double milliseconds = check(timed.end.milliseconds_since(timed.start));
  // A thread may take longer to wake than a short run lasts, which would leave the GPU idle.
  constexpr double kShortestSleepMilliseconds = 1;
  create_events(may_sleep_ && milliseconds > kShortestSleepMilliseconds);
}

Status Lane::capture_run() {
  Result<Replay> replay = capture(compute_, [&] { return bound_.context.enqueue(compute_.handle()); });
  if (!replay) return Status::failure(replay.message());
  replay_ = *std::move(replay);
  return {};
}

void Lane::copy_in() {
  for (const Binding& input : bound_.bindings.inputs)
    check(in_.copy(input.device.get(), input.host.get(), input.bytes));
}

void Lane::copy_out() {
  for (const Binding& output : bound_.bindings.outputs) {
    check(out_.copy(output.host.get(), output.device.get(), output.bytes));
  }
}

void Lane::copy_in_now() {
  copy_in();
  check(in_.synchronize());
}

void Lane::copy_out_now() {
  copy_out();
  check(out_.synchronize());
}

void Lane::launch(const Origin& origin, std::vector<QueryTimes>& finished) {
  Query& query = queries_[launched_++ % queries_.size()];
  finish(query, origin, finished);
  if (copies_) {
    check(in_.record(query.copy_in.start));
    copy_in();
    check(in_.record(query.copy_in.end));
    check(wait_for(compute_, query.copy_in.end));
  }
  check(compute_.record(query.compute.start));
  const double start = origin.clock.milliseconds();
  check(replay_ ? replay_(compute_) : bound_.context.enqueue(compute_.handle()));
  query.enqueue = {start, origin.clock.milliseconds() - start};
  check(compute_.record(query.compute.end));
  if (copies_) {
    check(wait_for(out_, query.compute.end));
    check(out_.record(query.copy_out.start));
    copy_out();
    check(out_.record(query.copy_out.end));
  }
}

void Lane::drain(const Origin& origin, std::vector<QueryTimes>& finished) {
  for (size_t i = 0; i < queries_.size(); ++i) finish(queries_[(launched_ + i) % queries_.size()], origin, finished);
}

void Lane::finish(Query& query, const Origin& origin, std::vector<QueryTimes>& finished) const {
  if (!query.enqueue) return;
  check((copies_ ? query.copy_out : query.compute).end.synchronize());
  const auto interval = [&](const Span& span) {
    return Interval{check(span.start.milliseconds_since(origin.event)), check(span.end.milliseconds_since(span.start))};
  };
  const Interval compute = interval(query.compute);
  finished.push_back({number_, *query.enqueue, copies_ ? interval(query.copy_in) : Interval{compute.start}, compute,
                      copies_ ? interval(query.copy_out) : Interval{compute.end()}});
  query.enqueue.reset();
}

}  // namespace trivet::cli
