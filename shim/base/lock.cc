#include "shim/base/lock.h"

#include <sys/syscall.h>
#include <unistd.h>

#include <ctime>

#include "shim/base/system.h"

namespace memtrace::shim {

void SpinLock::LockSlow() {
  constexpr int kSpins = 200;
  const KeepErrno keep;
  for (int attempt = 0;; ++attempt) {
    if (!held_.load(std::memory_order_relaxed) && !held_.exchange(true, std::memory_order_acquire)) return;
    if (attempt < kSpins) {
      __builtin_ia32_pause();
    } else {
      // Sleeping, unlike yielding, also lets a holder of lower priority run.
      const timespec pause{.tv_sec = 0, .tv_nsec = 20'000};
      syscall(SYS_nanosleep, &pause, nullptr);
    }
  }
}

}  // namespace memtrace::shim
