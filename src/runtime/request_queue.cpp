#include "runtime/request_queue.h"

#include <algorithm>
#include <utility>

#include "base/error.h"

namespace trivet::runtime {

// Callers that wait for their answers cannot fill a batch for every context, and if one batch takes them all the device
// idles while they copy. So each context gets a share of the load, and one more share is on its way from the callers.
RequestQueue::RequestQueue(const PoolOptions& options)
    : capacity_(options.max_queue),
      max_delay_(options.max_delay),
      shares_(options.contexts > 1 ? options.contexts + 1 : 1) {
  gathering_.reserve(options.contexts);
}

bool RequestQueue::reserve(std::chrono::microseconds patience) {
  constexpr std::chrono::microseconds kForever = std::chrono::years(100);  // Longer would overflow the clock.
  std::unique_lock lock(mutex_);
  const auto is_settled = [&] { return is_closed_ || places_ < capacity_; };
  if (!is_settled() && patience.count() > 0) has_room_.wait_for(lock, std::min(patience, kForever), is_settled);
  if (is_closed_) fail("the pool is closed");
  if (places_ == capacity_) return false;
  ++places_;
  return true;
}

void RequestQueue::free_place() {
  --places_;
  has_room_.notify_one();
  if (is_closed_ && places_ == 0) has_work_.notify_all();
}

void RequestQueue::cancel() noexcept {
  const std::lock_guard lock(mutex_);
  free_place();
}

bool RequestQueue::has_its_share(int64_t rows) const {
  return last_peak_ > 0 && rows * shares_ >= std::max(last_peak_, peak_);
}

void RequestQueue::finish(const Batch& batch) noexcept {
  constexpr int kBatchesInPeriod = 32;
  const std::lock_guard lock(mutex_);
  load_ -= batch.rows_;
  if (++batches_ % kBatchesInPeriod == 0) last_peak_ = std::exchange(peak_, load_);
}

bool RequestQueue::offer(Batch& batch, Requests& from, Requests::iterator request) {
  if (batch.is_full_ || !are_alike(*batch.first_, *request)) return false;
  const int64_t room = batch.first_->most_rows - batch.rows_;
  const bool fits = request->rows <= room;
  batch.is_full_ = request->rows >= room || has_its_share(batch.rows_ + request->rows);
  if (!fits) return false;
  batch.rows_ += request->rows;
  batch.arrived_.splice(batch.arrived_.end(), from, request);
  free_place();
  return true;
}

void RequestQueue::put(Requests one) noexcept {
  one.front().arrival = std::chrono::steady_clock::now();
  std::unique_lock lock(mutex_);
  peak_ = std::max(peak_, load_ += one.front().rows);
  for (Batch* const batch : gathering_) {
    const bool was_full = batch->is_full_;
    if (offer(*batch, one, one.begin())) {
      lock.unlock();
      return batch->changed_.notify_one();
    }
    if (batch->is_full_ != was_full) batch->changed_.notify_one();
  }
  requests_.splice(requests_.end(), one);
  lock.unlock();
  has_work_.notify_one();
}

RequestQueue::Requests RequestQueue::start(Batch& batch) noexcept {
  std::unique_lock lock(mutex_);
  has_work_.wait(lock, [&] { return !requests_.empty() || (is_closed_ && places_ == 0); });
  if (requests_.empty()) return {};
  batch.first_ = &requests_.front();
  batch.rows_ = batch.first_->rows;
  batch.is_full_ = batch.rows_ == 0 || has_its_share(batch.rows_);
  batch.arrived_.splice(batch.arrived_.end(), requests_, requests_.begin());
  free_place();
  for (auto next = requests_.begin(); next != requests_.end() && !batch.is_full_;) offer(batch, requests_, next++);
  gathering_.push_back(&batch);
  return std::exchange(batch.arrived_, {});
}

RequestQueue::Requests RequestQueue::more(Batch& batch) noexcept {
  std::unique_lock lock(mutex_);
  const auto due = batch.first_->arrival + max_delay_;
  const auto has_news = [&] { return !batch.arrived_.empty() || batch.is_full_ || is_closed_; };
  if (std::chrono::steady_clock::now() < due) {
    batch.changed_.wait_until(lock, due, has_news);
  } else {
    batch.is_full_ = true;
  }
  if (batch.arrived_.empty()) std::erase(gathering_, &batch);
  return std::exchange(batch.arrived_, {});
}

void RequestQueue::close() {
  const std::lock_guard lock(mutex_);
  is_closed_ = true;
  has_room_.notify_all();
  has_work_.notify_all();
  for (Batch* const batch : gathering_) batch->changed_.notify_one();
}

size_t RequestQueue::waiting() const {
  const std::lock_guard lock(mutex_);
  return places_;
}

}  // namespace trivet::runtime
