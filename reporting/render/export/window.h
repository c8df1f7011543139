// The lifetimes within one part of a history.
#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <utility>

#include "reporting/facts/history.h"

namespace memtrace {

// Blocks that are alive when the window opens begin then. Close sees things as they are at the window's end.
class WindowVisitor : public HistoryVisitor {
 public:
  struct Window {
    std::optional<TimeSpan> time;
    std::int64_t last_tick = INT64_MAX;
    std::int64_t shutdown_from_tick = INT64_MAX;  // from this tick on, the interpreter's shutdown closes the window
  };

  WindowVisitor(const History& history, const Window& window) : HistoryVisitor(history), window_(window) {}

 protected:
  virtual void Enter(const Lifetime& lifetime, Nanos time) = 0;
  virtual void Leave(const Lifetime& lifetime, Nanos time) = 0;
  // After each event, however many lifetimes it began and ended.
  virtual void Settle(Nanos time) = 0;
  virtual void Close(Nanos time) = 0;

  [[nodiscard]] bool InWindow() const { return stage_ == Stage::kOpen; }
  void OnPreamble(bool /*replaces_blocks*/, std::optional<Unplayed> /*unplayed*/) override {
    if (InWindow()) Settle(now().time);
  }

 private:
  enum class Stage : std::uint8_t { kBefore, kOpen, kClosed };

  void BeforeEvent() final {
    const TimeSpan span = window_.time.value_or(TimeSpan{now().time, INT64_MAX});
    if (now().time >= span.from) Open(span.from);
    if (now().time >= span.to || now().tick > window_.last_tick) Shut(std::min(now().time, span.to));
  }
  void OnBegan(const Lifetime& lifetime) final {
    if (InWindow()) Enter(lifetime, now().time);
  }
  void OnEnded(const Lifetime& lifetime) final {
    if (InWindow()) Leave(lifetime, now().time);
  }
  void OnChanged(const Block& /*block*/) final {
    if (InWindow()) Settle(now().time);
  }
  void OnShutdown() final {
    if (now().tick >= window_.shutdown_from_tick) Shut(now().time);
  }
  void OnFinish() final { Shut(now().time); }

  void Open(Nanos time) {
    if (stage_ != Stage::kBefore) return;
    stage_ = Stage::kOpen;
    ForEachUnderWay([&](const Lifetime& lifetime) { Enter(lifetime, time); });
    Settle(time);
  }
  void Shut(Nanos time) {
    Open(time);
    if (std::exchange(stage_, Stage::kClosed) == Stage::kOpen) Close(time);
  }

  Window window_;
  Stage stage_ = Stage::kBefore;
};

}  // namespace memtrace
