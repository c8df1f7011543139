#include "shim/trace/packer.h"

#include <algorithm>

#include "shim/base/clock.h"

namespace memtrace::shim {
namespace {

using format::kRepeatWindow;
using format::Row;

// These two bound the tables at about 30 MiB, and keep positions within 32 bits.
constexpr std::size_t kMostForms = 100'000;
constexpr std::uint32_t kMostEvents = 1U << 31;

// A reader goes through about so many turns of a loop before it passes over the rest.
constexpr std::uint64_t kTurnsRead = 8;
// How far back two places are compared, to choose between them.
constexpr std::uint32_t kLongestComparison = 1 << 13;

// A pause this long is written down, so that the events around it are not spread over it.
constexpr std::uint64_t kPause = kSecond;

// How often a row is written that only tells the time, or gives a sample. The interval grows with the file's age, so
// that a short run is still seen in detail. It is stretched to `turns` of the loop, but never past `longest`.
struct Pace {
  std::uint64_t age_share;
  std::uint64_t shortest;
  std::uint64_t usual;
  std::uint64_t longest;
  std::uint64_t turns;

  constexpr bool IsDue(std::uint64_t elapsed, std::uint64_t age, std::uint64_t events, std::uint64_t turn) const {
    return elapsed >= longest || (elapsed >= std::clamp(age / age_share, shortest, usual) && events >= turns * turn);
  }
};
constexpr Pace kProgressPace{64, 10 * kMillisecond, 2 * kSecond, 10 * kSecond, 1};
constexpr Pace kSamplePace{16, 100 * kMillisecond, 30 * kSecond, 60 * kSecond, 8};

[[gnu::always_inline]] inline bool AreSame(const Form& one, const Form& other) {
  const format::Words x = format::WordsOf(one.description);
  const format::Words y = format::WordsOf(other.description);
  return one.type == other.type && ((one.a ^ other.a) | (one.b ^ other.b) | (one.c ^ other.c) | (one.d ^ other.d) |
                                    (x[0] ^ y[0]) | (x[1] ^ y[1]) | (x[2] ^ y[2])) == 0;
}

Digest DigestOf(const Form& form) {
  Digest digest;
  digest.Add(static_cast<std::uint64_t>(form.type)).Add(form.a).Add(form.b).Add(form.c).Add(form.d);
  for (const std::uint64_t word : format::WordsOf(form.description)) digest.Add(word);
  return digest;
}

}  // namespace

void Packer::Begin(std::uint64_t time, Counters counters, std::uint64_t most_work) {
  start_time_ = event_time_ = row_time_ = time;
  samples_.fill({time, 0});
  counters_ = std::move(counters);
  most_work_ = most_work;
}

[[gnu::always_inline]] inline void Packer::Add(const Form& form, std::string_view name, std::uint64_t now,
                                               Output& output) {
  if (now >= next_tick_) [[unlikely]] {
    KeepTime(now, output);
  }
  std::uint32_t id = back_ != 0 ? FormAt(position_ - back_) : 0;
  if (back_ == 0 || !AreSame(known_[id].form, form) || position_ == history_.size()) [[unlikely]] {
    if (!AddUnexpected(form, name, now, output, id)) return output.Fail("the trace", ENOMEM);
  }
  FormAt(position_) = id;
  known_[id].places[0] = ++position_;
  event_time_ = now;
  // The next event comes after an operator, which leaves nothing of ours in the cache.
  if (back_ != 0) __builtin_prefetch(&known_[FormAt(position_ - back_)], 1);
  counters_.StorePosition(output.header(), position_);
}

[[gnu::hot]] void Packer::Add(const Form& form, std::uint64_t now, Output& output) { Add(form, {}, now, output); }

void Packer::AddRegion(std::string_view name, std::uint64_t now, Output& output) {
  const Digest digest = Digest().Add(name);
  Add({.type = Row::kRegionBegin, .c = digest.low, .d = digest.high}, name, now, output);
}

[[gnu::noinline]] void Packer::KeepTime(std::uint64_t now, Output& output) {
  next_tick_ = now + kMillisecond;
  if (now - std::max(event_time_, row_time_) >= kPause) {
    WriteProgress(output);
    Write<Row::kProgress>(now, output);
  } else if (kProgressPace.IsDue(now - row_time_, now - start_time_, position_ - row_position_, back_)) {
    Write<Row::kProgress>(now, output);
  }
  counters_.StoreTime(output.header(), (now - start_time_) / kMicrosecond);
  if (IsSpent()) output.MarkFull();
}

void Packer::WriteProgress(Output& output) {
  if (position_ != row_position_) Write<Row::kProgress>(std::max(event_time_, row_time_), output);
}

// Also takes an expected event for which the history must grow. False if there is no memory.
[[gnu::noinline]] bool Packer::AddUnexpected(const Form& form, std::string_view name, std::uint64_t now, Output& output,
                                             std::uint32_t& id) {
  constexpr std::uint32_t kGrowth = 1 << 14;
  static_assert(kRepeatWindow % kGrowth == 0);
  if (position_ == history_.size() && position_ < kRepeatWindow && !history_.Resize(position_ + kGrowth)) return false;
  if (back_ != 0 && AreSame(known_[id].form, form)) return true;

  const Digest digest = DigestOf(form);
  if (const std::uint32_t* found = ids_.Find(digest)) {
    id = *found;
  } else {
    id = static_cast<std::uint32_t>(known_.size());
    if (!known_.Push({form}) || ids_.Insert(digest, id) == nullptr) return false;
  }
  work_before_ = Work() + 1;
  expected_since_ = position_ + 1;
  Known& known = known_[id];
  if (const std::uint32_t back = BestBack(known); back != 0) {
    Write<Row::kRepeat>(now, output, back_ = back);
  } else {
    WriteNew(form, name, now, output);
  }
  ++row_position_;
  std::shift_right(known.places.begin() + 1, known.places.end(), 1);
  known.places[1] = position_ + 1;
  return true;
}

// Of the earlier places of an event, takes the one whose past is most like the present's. In a loop that is a whole
// turn back, even if the event comes several times in each turn. 0 if none is within reach.
std::uint32_t Packer::BestBack(const Known& known) {
  std::uint32_t best = 0;
  std::uint32_t longest = 0;
  for (const std::uint32_t place : known.places) {
    const std::uint32_t back = position_ + 1 - place;
    if (place == 0 || back >= kRepeatWindow || back == best) continue;
    const std::uint32_t reach = std::min({kLongestComparison, place - 1, kRepeatWindow - back});
    std::uint32_t length = 0;
    while (length < reach && FormAt(position_ - 1 - length) == FormAt(position_ - back - 1 - length)) ++length;
    if (best == 0 || length > longest) {
      best = back;
      longest = length;
    }
  }
  return best;
}

void Packer::WriteNew(const Form& form, std::string_view name, std::uint64_t now, Output& output) {
  if (form.type == Row::kRegionBegin) {
    Write<Row::kNewRegion>(now, output, name);
  } else if (form.description != format::Description{}) {
    Write<Row::kNewEvent>(now, output, form.type, form.a, form.b, form.c, form.d, form.description);
  } else if (form.c != 0 || form.d != 0) {
    Write<Row::kNewEvent>(now, output, form.type, form.a, form.b, form.c, form.d);
  } else {
    Write<Row::kNewEvent>(now, output, form.type, form.a, form.b);
  }
}

bool Packer::TakesSample(const MemorySample& sample, std::uint64_t now) {
  LastSample& last = samples_[sample.private_bytes >= 0 ? 1 : 0];
  // One with malloc's figures says more, so it gets the first chance.
  const std::uint64_t patience = sample.malloc_used >= 0 || sample.private_bytes >= 0 ? 1 : 2;
  if (!kSamplePace.IsDue((now - last.time) / patience, now - start_time_, (position_ - last.position) / patience,
                         back_))
    return false;
  last = {now, position_};
  return true;
}

std::uint64_t Packer::Work() const {
  return work_before_ + std::min<std::uint64_t>(position_ - std::min(expected_since_, position_), kTurnsRead * back_);
}

bool Packer::IsSpent() const { return known_.size() >= kMostForms || position_ >= kMostEvents || Work() >= most_work_; }

}  // namespace memtrace::shim
