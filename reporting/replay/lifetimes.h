// A replay as lifetimes that each begin once and end once, whatever openings and groups do to the live blocks.
#pragma once

#include <cstdint>

#include "reporting/replay/observer.h"
#include "reporting/replay/process_state.h"

namespace memtrace {

struct Lifetime {
  Block block;              // as it began; in Ended, as it was at the last
  Instant since;            // its allocation, or else the opening or the free that left the block as it is
  std::int64_t serial = 0;  // counts from 1; 0 once it has ended
  bool allocated = false;   // it began with its allocation
};

// The sizes of the lifetimes under way always add up to the live bytes. When one event ends some and begins others, the
// ends come first, so the sum never overshoots.
class LifetimeObserver : public Observer {
 public:
  explicit LifetimeObserver(const ProcessState& state) : state_(state) {}

  void OnReloading() override;
  void OnOpening(const Opening& opening) override;
  void OnAlloc(const Block& block) override;
  void OnFree(const Block& block) override;

 protected:
  virtual void Began(const Lifetime& lifetime) = 0;
  // The block was freed, an opening replaced it, or one of its group was freed.
  virtual void Ended(const Lifetime& lifetime) = 0;

  template <typename Visit>
  void ForEachUnderWay(Visit visit) {
    for (std::uint32_t index = 0; index < lifetimes_.size(); ++index) {
      if (lifetimes_[index].serial != 0) visit(lifetimes_[index]);
    }
  }
  [[nodiscard]] const ProcessState& state() const { return state_; }

 private:
  void Begin(const Block& block, bool allocated);

  const ProcessState& state_;
  SideTable<Lifetime> lifetimes_;
  std::int64_t serial_ = 0;
};

}  // namespace memtrace
