// The lock that puts a process's events in one order.
#pragma once

#include <atomic>

namespace memtrace::shim {

// A lock for sections of some tens of nanoseconds: one atomic instruction to take it, a plain store to release it.
// A waiter spins briefly and then sleeps. It has no owner, so the child of a fork can release it.
class SpinLock {
 public:
  void lock() {
    if (held_.exchange(true, std::memory_order_acquire)) [[unlikely]] {
      LockSlow();
    }
  }
  void unlock() { held_.store(false, std::memory_order_release); }

 private:
  void LockSlow();

  std::atomic<bool> held_{false};
};

}  // namespace memtrace::shim
