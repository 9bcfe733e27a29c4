#pragma once

#include <chrono>
#include <condition_variable>
#include <list>
#include <mutex>
#include <vector>

#include "runtime/request.h"

namespace trivet::runtime {

// Where a pool's callers meet its threads: it holds a bounded number of requests, and sorts them into batches.
class RequestQueue {
 public:
  // Lists, so that handing a request on allocates nothing and cannot fail.
  using Requests = std::list<Request>;

  // What one thread is gathering. Only the queue looks inside.
  class Batch {
    friend RequestQueue;
    const Request* first_ = nullptr;
    int64_t rows_ = 0;
    bool is_full_ = false;
    Requests arrived_;
    std::condition_variable changed_;
  };

  explicit RequestQueue(const PoolOptions& options);

  // Claims a place, for put() to fill or for cancel() to give up. False if there is none in time. Throws once closed.
  bool reserve(std::chrono::microseconds patience);
  void put(Requests one) noexcept;
  void cancel() noexcept;

  // Waits for the oldest request, and gives it with those that can join it. Nothing once the queue is closed and empty.
  Requests start(Batch& batch) noexcept;
  // Waits for more to join it. Nothing once it is full or its first request has waited long enough.
  Requests more(Batch& batch) noexcept;

  // Call it when the batch has run, before its callers hear of that.
  void finish(const Batch& batch) noexcept;

  void close();
  size_t waiting() const;

 private:
  // Moves the request to the batch, if it can join.
  bool offer(Batch& batch, Requests& from, Requests::iterator request);
  void free_place();
  // Whether a batch of this many rows should wait for no more.
  bool has_its_share(int64_t rows) const;

  const size_t capacity_;
  const std::chrono::microseconds max_delay_;
  const int shares_;

  mutable std::mutex mutex_;
  std::condition_variable has_room_, has_work_;
  Requests requests_;
  size_t places_ = 0;  // Reserved, or taken by requests_
  std::vector<Batch*> gathering_;
  bool is_closed_ = false;

  // The load is the rows from put() to finish(). Its peak is taken over periods of some batches.
  int64_t load_ = 0, peak_ = 0, last_peak_ = 0;
  uint64_t batches_ = 0;
};

}  // namespace trivet::runtime
