#include "reporting/replay/lifetimes.h"

namespace memtrace {

void LifetimeObserver::Begin(const Block& block, bool allocated) {
  Began(lifetimes_[block.index] = {block, state_.now, ++serial_, allocated});
}

void LifetimeObserver::OnReloading() {
  state_.ForEachLive([&](const Block& block) { lifetimes_[block.index].block = block; });
}

void LifetimeObserver::OnOpening(const Opening& opening) {
  if (!opening.reloaded) return;
  ForEachUnderWay([&](const Lifetime& lifetime) { Ended(lifetime); });
  lifetimes_.Clear();
  state_.ForEachLive([&](const Block& block) { Begin(block, false); });
}

void LifetimeObserver::OnAlloc(const Block& block) { Begin(block, true); }

void LifetimeObserver::OnFree(const Block& block) {
  Lifetime& lifetime = lifetimes_[block.index];
  if (lifetime.serial == 0) return;
  if (!block.grouped) lifetime.block = block;
  Ended(lifetime);
  lifetime.serial = 0;
  if (block.grouped && state_.block(block.index).count != 0) Begin(state_.block(block.index), false);
}

}  // namespace memtrace
