// A bar on stderr, drawn only on a terminal and once the work has taken a second.
#pragma once

#include <chrono>
#include <cstdint>
#include <mutex>

namespace memtrace {

class Progress {
 public:
  explicit Progress(std::int64_t total_bytes);
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  // Erases the bar.
  ~Progress();

  // For any thread.
  void Add(std::int64_t bytes);

 private:
  const std::int64_t total_;
  const bool enabled_;
  std::mutex mutex_;
  std::int64_t done_ = 0;
  std::chrono::steady_clock::time_point next_draw_;
  bool drawn_ = false;
};

}  // namespace memtrace
