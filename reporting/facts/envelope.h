// A level over time in bounded memory, with no peak lost.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "reporting/model/time.h"

namespace memtrace {

// Sums up the changes of a level in stretches of equal length, which double whenever there are too many.
class Envelope {
 public:
  struct Stretch {
    Nanos first = 0;  // of its first change
    Instant last;
    Instant high_at;  // the first instant with `high`
    std::int64_t high = 0;
    std::int64_t level = 0;  // after its last change
    std::uint8_t pin = 0;    // what Pin was given; 0 for a stretch that can grow
  };

  // Keeps at most `capacity` stretches, besides the pinned ones and one after each of those.
  explicit Envelope(std::size_t capacity) : capacity_(capacity) {}

  void Add(Instant at, std::int64_t level) {
    if (at.time >= open_until_) [[unlikely]] {
      Open(at, level);
      return;
    }
    Stretch& stretch = stretches_.back();
    stretch.last = at;
    stretch.level = level;
    if (level > stretch.high) {
      stretch.high = level;
      stretch.high_at = at;
    }
  }
  // An instant that is never merged with others. `pin` is not 0.
  void Pin(Instant at, std::int64_t level, std::uint8_t pin);

  [[nodiscard]] const std::vector<Stretch>& stretches() const { return stretches_; }
  // Whether the level rests after a stretch for long enough that its high would misstate the time until `next`.
  [[nodiscard]] bool Rests(const Stretch& stretch, Nanos next) const {
    return stretch.level != stretch.high && next - stretch.last.time >= width_ / 2;
  }
  // The highest level in each of `count` equal parts of the time from `from` to `to`.
  [[nodiscard]] std::vector<std::int64_t> Columns(Nanos from, Nanos to, std::size_t count) const;

 private:
  void Open(Instant at, std::int64_t level);
  void Widen();

  std::size_t capacity_;
  std::size_t opened_ = 0;  // stretches that count against the capacity
  Nanos width_ = 1;
  Nanos open_until_ = INT64_MIN;
  std::vector<Stretch> stretches_;
};

}  // namespace memtrace
