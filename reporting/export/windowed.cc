#include "reporting/export/windowed.h"

#include <algorithm>

namespace memtrace {

void WindowedObserver::Open(Nanos time) {
  stage_ = Stage::kOpen;
  ForEachUnderWay([&](const Lifetime& lifetime) { Enter(lifetime, time); });
  Settle(time);
}

void WindowedObserver::Shut(Nanos time) {
  if (stage_ == Stage::kBefore) Open(time);
  if (stage_ == Stage::kOpen) Close(time);
  stage_ = Stage::kClosed;
}

bool WindowedObserver::InWindow() {
  const Instant now = state().now;
  const TimeSpan span = window_.time.value_or(TimeSpan{now.time, INT64_MAX});
  if (stage_ == Stage::kBefore && now.time >= span.from) Open(span.from);
  if (now.time >= span.to || now.tick > window_.last_tick) Shut(std::min(now.time, span.to));
  return stage_ == Stage::kOpen;
}

void WindowedObserver::OnOpening(const Opening& opening) {
  const bool open = InWindow();
  LifetimeObserver::OnOpening(opening);
  if (open) Settle(state().now.time);
}

void WindowedObserver::OnAlloc(const Block& block) {
  const bool open = InWindow();
  LifetimeObserver::OnAlloc(block);
  if (open) Settle(state().now.time);
}

void WindowedObserver::OnFree(const Block& block) {
  const bool open = InWindow();
  LifetimeObserver::OnFree(block);
  if (open) Settle(state().now.time);
}

void WindowedObserver::OnShutdown() {
  if (state().now.tick >= window_.shutdown_from_tick) Shut(state().now.time);
}

void WindowedObserver::OnEnd() {
  InWindow();
  Shut(state().now.time);
}

void WindowedObserver::Began(const Lifetime& lifetime) {
  if (stage_ == Stage::kOpen) Enter(lifetime, state().now.time);
}

void WindowedObserver::Ended(const Lifetime& lifetime) {
  if (stage_ == Stage::kOpen) Leave(lifetime, state().now.time);
}

}  // namespace memtrace
