// What every request for CPU storage goes through: MEMTRACE_LIMIT, the record, MEMTRACE_FILL and the OOM.
#pragma once

#include <cstddef>
#include <cstdint>

#include "shim/core/record.h"
#include "shim/hooks/reporter.h"

namespace memtrace::shim {

// Records an OOM at MEMTRACE_LIMIT, and throws the exception that a real one would.
[[noreturn]] void ThrowAtLimit(std::size_t size);

inline void CheckLimit(std::size_t size) {
  if (CurrentSettings().limit && !FitsCpuLimit(size)) [[unlikely]] {
    ThrowAtLimit(size);
  }
}

void FillNewStorage(void* data, std::size_t size);

// Surrounds the outermost call for CPU storage. Without a profiler c10 tells nobody of a CPU OOM, so an exception that
// passes through is taken for one. It is never caught here: the shim's C++ runtime is not the one that threw it.
class CpuRequest {
 public:
  explicit CpuRequest(std::size_t size) : size_(size) {
    CheckLimit(size);
    reporter.allocating = true;
  }
  CpuRequest(const CpuRequest&) = delete;
  CpuRequest& operator=(const CpuRequest&) = delete;

  ~CpuRequest() {
    if (!reporter.allocating) [[likely]] {
      return;
    }
    reporter.allocating = false;
    reporter.reportOutOfMemory(static_cast<std::int64_t>(size_), 0, 0, torch::kCpu);
  }

  // The allocator has returned. If another thread has taken the room under the limit, calls `release` and throws.
  template <typename Release>
  void Granted(void* data, Release release) const {
    reporter.allocating = false;
    if (data == nullptr || size_ == 0) return;
    reporter.reportMemoryUsage(data, static_cast<std::int64_t>(size_), 0, 0, torch::kCpu);
    if (reporter.refused) [[unlikely]] {
      release();
      ThrowAtLimit(size_);
    }
    if (CurrentSettings().fill != format::Fill::kOff) [[unlikely]] {
      FillNewStorage(data, size_);
    }
  }

 private:
  std::size_t size_;
};

}  // namespace memtrace::shim
