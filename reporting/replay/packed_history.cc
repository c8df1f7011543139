#include "reporting/replay/packed_history.h"

#include <algorithm>

namespace memtrace {

void PackedHistory::Repeat(std::int64_t turn, std::int64_t times) {
  std::erase_if(jumps_, [&](const Jump& jump) { return jump.end + format::kRepeatWindow < size_; });
  jumps_.push_back({size_, size_ + (turn * times), turn, jumped_});
  jumped_ += turn * times;
  last_jump_end_ = size_ += turn * times;
}

std::uint32_t PackedHistory::Before(std::int64_t position) const {
  const Jump& jump = *std::ranges::upper_bound(jumps_, position, {}, &Jump::end);
  if (position >= jump.begin) position = jump.begin - jump.turn + ((position - jump.begin) % jump.turn);
  return forms_[(position - jump.jumped_before) % kRoom];
}

void PackedClock::Add(std::int64_t events, Nanos time, bool is_event) {
  time = std::max(time, time_);
  if (events > events_) {
    const auto parts = static_cast<double>(events - events_ + (is_event ? 0 : 1));
    stretches_.push_back({events_, events, time_, static_cast<double>(time - time_) / parts});
    events_ = events;
  }
  time_ = time;
}

std::deque<PackedClock::Stretch>::const_iterator PackedClock::Find(std::int64_t position) const {
  return std::ranges::upper_bound(stretches_, position, {}, &Stretch::end);
}

Nanos PackedClock::TimeOf(std::int64_t position) const {
  if (position >= stretch_.begin && position < stretch_.end) return stretch_.TimeOf(position);
  const auto stretch = Find(position);
  return stretch == stretches_.end() ? time_ : stretch->TimeOf(std::max(position, stretch->begin - 1));
}

void PackedClock::Seek(std::int64_t position) {
  // The past is asked about only for the node that a graph was carried from.
  constexpr std::ptrdiff_t kPastKept = 1 << 16;
  const auto found = Find(position);
  stretch_ = *found;
  for (std::ptrdiff_t past = found - stretches_.begin(); past > kPastKept; --past) stretches_.pop_front();
}

std::int64_t PackedClock::PositionAt(Nanos time) const {
  const auto stretch =
      std::ranges::partition_point(stretches_, [&](const Stretch& s) { return s.TimeOf(s.end - 1) < time; });
  if (stretch == stretches_.end()) return events_;
  if (time <= stretch->time) return stretch->begin;
  return stretch->begin + static_cast<std::int64_t>(static_cast<double>(time - stretch->time) / stretch->pace) - 1;
}

}  // namespace memtrace
