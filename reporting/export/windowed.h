// The lifetimes within one part of a replay.
#pragma once

#include <cstdint>
#include <optional>

#include "reporting/replay/lifetimes.h"
#include "reporting/views/step_spans.h"

namespace memtrace {

// Blocks that are alive when the window opens begin then. Close sees the state as it is at the window's end.
class WindowedObserver : public LifetimeObserver {
 public:
  struct Window {
    std::optional<TimeSpan> time;
    std::int64_t last_tick = INT64_MAX;
    std::int64_t shutdown_from_tick = INT64_MAX;  // from this tick on, the interpreter's shutdown closes the window
  };

  WindowedObserver(const ProcessState& state, const Window& window) : LifetimeObserver(state), window_(window) {}

  void OnOpening(const Opening& opening) override;
  void OnAlloc(const Block& block) override;
  void OnFree(const Block& block) override;
  void OnShutdown() override;
  void OnEnd() override;

 protected:
  virtual void Enter(const Lifetime& lifetime, Nanos time) = 0;
  virtual void Leave(const Lifetime& lifetime, Nanos time) = 0;
  // After each event, however many lifetimes it began and ended.
  virtual void Settle(Nanos /*time*/) {}
  virtual void Close(Nanos time) = 0;

  // Opens or closes the window if the present event calls for it.
  bool InWindow();

 private:
  enum class Stage : std::uint8_t { kBefore, kOpen, kClosed };

  void Began(const Lifetime& lifetime) final;
  void Ended(const Lifetime& lifetime) final;
  void Open(Nanos time);
  void Shut(Nanos time);

  Window window_;
  Stage stage_ = Stage::kBefore;
};

}  // namespace memtrace
