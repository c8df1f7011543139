// What came at each position of a packed file, and when. A position counts the file's events before it.
#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <vector>

#include "format/trace_format.h"
#include "reporting/model/time.h"

namespace memtrace {

// The forms of the latest events. Turns that were passed over take no room.
class PackedHistory {
 public:
  [[nodiscard]] std::int64_t size() const { return size_; }
  // `back` is from 1 to the smaller of size() and format::kRepeatWindow.
  [[nodiscard]] std::uint32_t Ago(std::int64_t back) const {
    const std::int64_t position = size_ - back;
    return position >= last_jump_end_ ? forms_[(position - jumped_) % kRoom] : Before(position);
  }
  void Add(std::uint32_t form) {
    if (forms_.size() < kRoom) {
      forms_.push_back(form);
    } else {
      forms_[(size_ - jumped_) % kRoom] = form;
    }
    ++size_;
  }
  // The latest `turn` events, which must all have come by Add, come again so many times.
  void Repeat(std::int64_t turn, std::int64_t times);

 private:
  // A position within a jump leads to one up to a turn earlier.
  static constexpr std::size_t kRoom = std::size_t{2} * format::kRepeatWindow;

  struct Jump {
    std::int64_t begin = 0;
    std::int64_t end = 0;
    std::int64_t turn = 0;
    std::int64_t jumped_before = 0;
  };

  [[nodiscard]] std::uint32_t Before(std::int64_t position) const;

  std::vector<std::uint32_t> forms_;
  std::vector<Jump> jumps_;
  std::int64_t size_ = 0;
  std::int64_t jumped_ = 0;
  std::int64_t last_jump_end_ = 0;
};

// Only rows have a time. The events between two rows are spread evenly.
class PackedClock {
 public:
  // A row came at `time`, when the file had `events` events, its own included.
  void Add(std::int64_t events, Nanos time, bool is_event);
  // The time of the event at `position`.
  [[nodiscard]] Nanos TimeOf(std::int64_t position) const;
  // The same, for positions that never go down.
  Nanos Advance(std::int64_t position) {
    if (position >= stretch_.end) Seek(position);
    return stretch_.TimeOf(position);
  }
  // The first position whose time is `time` or later, or the end of what was added.
  [[nodiscard]] std::int64_t PositionAt(Nanos time) const;

 private:
  struct Stretch {
    std::int64_t begin = 0;
    std::int64_t end = 0;
    Nanos time = 0;  // before its first event
    double pace = 0;

    [[nodiscard]] Nanos TimeOf(std::int64_t position) const {
      return time + static_cast<Nanos>(pace * static_cast<double>(position - begin + 1));
    }
  };

  [[nodiscard]] std::deque<Stretch>::const_iterator Find(std::int64_t position) const;
  void Seek(std::int64_t position);

  std::deque<Stretch> stretches_;
  Stretch stretch_;
  std::int64_t events_ = 0;
  Nanos time_ = 0;
};

}  // namespace memtrace
