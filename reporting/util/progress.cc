#include "reporting/util/progress.h"

#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <string>

#include "absl/strings/str_format.h"

namespace memtrace {
namespace {

constexpr std::size_t kBarWidth = 30;
constexpr std::size_t kLineWidth = kBarWidth + 25;

}  // namespace

Progress::Progress(std::int64_t total_bytes)
    : total_(std::max<std::int64_t>(total_bytes, 1)),
      enabled_(isatty(STDERR_FILENO) != 0),
      next_draw_(std::chrono::steady_clock::now() + std::chrono::seconds(1)) {}

Progress::~Progress() {
  if (drawn_) absl::FPrintF(stderr, "\r%s\r", std::string(kLineWidth, ' '));
}

void Progress::Add(std::int64_t bytes) {
  if (!enabled_) return;
  const std::lock_guard lock(mutex_);
  done_ += bytes;
  const auto now = std::chrono::steady_clock::now();
  if (now < next_draw_) return;
  next_draw_ = now + std::chrono::milliseconds(100);
  const double share = std::clamp(static_cast<double>(done_) / static_cast<double>(total_), 0.0, 1.0);
  const std::string bar(static_cast<std::size_t>(share * kBarWidth), '#');
  absl::FPrintF(stderr, "\rmemtrace: reading [%-*s] %3.0f%%", kBarWidth, bar, 100 * share);
  drawn_ = true;
}

}  // namespace memtrace
