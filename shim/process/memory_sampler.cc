#include "shim/process/memory_sampler.h"

#include <sys/sysinfo.h>

#include <algorithm>
#include <array>
#include <bit>

#include "shim/base/modules.h"
#include "shim/base/symbols.h"
#include "shim/base/system.h"
#include "shim/base/text.h"

namespace memtrace::shim {
namespace {

constexpr std::uint64_t kShortestInterval = kMillisecond;
// Some sandboxes count CPU time in whole ticks.
constexpr std::uint64_t kLeastCost = 20 * kMicrosecond;

// Both versions of mallinfo, which glibc 2.28's header does not have.
template <typename Field>
struct MallocInfo {
  Field arena, free_chunks, fast_chunks, mappings, mapped_bytes, unused, fast_bytes, used_bytes, free_bytes, top_bytes;
};

// The value of a line such as "RssAnon:   12 kB".
std::int64_t KilobytesIn(std::string_view text, std::string_view label) {
  const std::size_t found = text.find(label);
  if (found == std::string_view::npos) return -1;
  text.remove_prefix(found + label.size());
  const std::optional<std::int64_t> kilobytes = LeadingInteger(text);
  return kilobytes ? *kilobytes * 1024 : -1;
}

// The lowest limit of the process's cgroup and its parents, or else the machine's memory.
std::int64_t MemoryLimit() {
  struct sysinfo machine {};
  sysinfo(&machine);
  auto limit = static_cast<std::int64_t>(machine.totalram * machine.mem_unit);
  std::array<char, 4096> buffer{};
  for (std::string_view lines = ReadStart("/proc/self/cgroup", buffer); !lines.empty();) {
    std::string_view group = TakeUntil(lines, '\n');
    TakeUntil(group, ':');
    const std::string_view controllers = TakeUntil(group, ':');
    if (!controllers.empty() && !Contains(controllers, "memory")) continue;
    for (bool last = false; !last; group = BeforeLast(group, '/')) {
      const Path path = controllers.empty() ? Path::Of("/sys/fs/cgroup", group, "/memory.max")
                                            : Path::Of("/sys/fs/cgroup/memory", group, "/memory.limit_in_bytes");
      std::array<char, 32> number{};
      limit = std::min(limit, LeadingInteger(ReadStart(path.c_str(), number)).value_or(limit));
      last = group.empty();
    }
  }
  return limit;
}

LoadedModule ModuleOfMalloc() {
  void* first = FindSymbol("malloc").address;
  return ModuleOf(ModuleOf(first).Holds(&kShortestInterval) ? FindNextSymbol("malloc") : first);
}

}  // namespace

void TimeBudget::Spend(std::uint64_t start, std::uint64_t cost) {
  paid_until_ = std::max(paid_until_, start) + (cost * share_);
  const std::uint64_t debt = std::min((paid_until_ - start) / share_, credit_);
  const std::uint64_t doublings = std::bit_width(share_ / burst_share_) * debt / credit_;
  const std::uint64_t share_now = std::min(burst_share_ << doublings, share_);
  due_ = std::max(start + (cost * share_now), paid_until_ - std::min(paid_until_, credit_ * share_));
}

bool UsesGlibcMalloc() { return ModuleOfMalloc().Holds(FindSymbol("gnu_get_libc_version").address); }

void MemorySampler::FindMalloc() {
  if (!UsesGlibcMalloc()) return;
  mallinfo2_ = FindSymbol("mallinfo2").address;
  mallinfo_ = FindSymbol("mallinfo").address;
}

void MemorySampler::AfterFork(bool is_worker) {
  is_worker_ = is_worker;
  most_private_ = rises_ = 0;
  RenewCredit();
}

void MemorySampler::RenewCredit() {
  for (TimeBudget* budget : {&status_, &malloc_, &private_}) budget->RenewCredit();
}

std::uint64_t MemorySampler::due() const { return std::max(status_.due(), last_time_ + kShortestInterval); }

MemorySample MemorySampler::Measure(Sampling sampling) {
  if (limit_ < 0) limit_ = MemoryLimit();
  MemorySample sample{.limit = limit_};
  last_time_ = ReadClock();
  // In CPU time: on a busy machine, a thread that loses its core here would stop all measurements for seconds.
  std::uint64_t used = ReadClock(CLOCK_THREAD_CPUTIME_ID);
  const auto charge = [&](TimeBudget& budget) {
    const std::uint64_t before = std::exchange(used, ReadClock(CLOCK_THREAD_CPUTIME_ID));
    budget.Spend(last_time_, std::max(used - before, kLeastCost));
  };

  const std::string_view status = ReadStart("/proc/self/status", buffer_);
  sample.anonymous = KilobytesIn(status, "\nRssAnon:");
  sample.file = KilobytesIn(status, "\nRssFile:");
  sample.shared = KilobytesIn(status, "\nRssShmem:");
  sample.rss_peak = std::max(KilobytesIn(status, "\nVmHWM:"), KilobytesIn(status, "\nVmRSS:"));
  charge(status_);
  const auto wanted = [&](const TimeBudget& budget) {
    return sampling != Sampling::kWhatIsDue || last_time_ >= budget.due();
  };
  if (sampling != Sampling::kWithoutMalloc && wanted(malloc_)) {
    MeasureMalloc(sample);
    charge(malloc_);
  }
  // Pages that a forked process has copied from its parent show only here.
  if (is_worker_ && wanted(private_)) {
    sample.private_bytes = KilobytesIn(ReadStart("/proc/self/smaps_rollup", buffer_), "\nPrivate_Dirty:");
    charge(private_);
    FollowGrowth(sample.private_bytes);
  }
  return sample;
}

// A worker's private memory rises while it warms up, and goes on rising if it copies its parent's pages. To tell the
// two apart, the first few readings that show a rise are not charged to the budget.
void MemorySampler::FollowGrowth(std::int64_t private_bytes) {
  constexpr std::int64_t kLeastRise = 1 << 20;
  constexpr int kMostFreeReadings = 8;
  if (private_bytes < most_private_ + kLeastRise || rises_ == kMostFreeReadings) return;
  most_private_ = private_bytes;
  ++rises_;
  private_.ForgiveDebt();
}

void MemorySampler::MeasureMalloc(MemorySample& sample) const {
  const auto take = [&sample](const auto& info) {
    sample.malloc_used = static_cast<std::int64_t>(std::uint64_t{info.used_bytes} + info.mapped_bytes);
    sample.malloc_free = static_cast<std::int64_t>(info.free_bytes);
  };
  constexpr std::int64_t kFitsOldFields = std::int64_t{2} << 30;
  if (mallinfo2_ != nullptr) {
    take(reinterpret_cast<MallocInfo<std::size_t> (*)()>(mallinfo2_)());
  } else if (mallinfo_ != nullptr && sample.anonymous < kFitsOldFields) {
    take(reinterpret_cast<MallocInfo<unsigned> (*)()>(mallinfo_)());
  }
}

}  // namespace memtrace::shim
