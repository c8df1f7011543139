#include "reporting/facts/memory_samples.h"

#include <cstddef>
#include <iterator>
#include <utility>
#include "reporting/util/thin.h"

namespace memtrace {

MemorySplit SplitMemory(const MemoryPoint& point) {
  MemorySplit split{.time = point.time, .rest = std::max<std::int64_t>(point.anon, 0)};
  split.files = std::max<std::int64_t>(point.file, 0);
  split.shared = std::max<std::int64_t>(point.shared, 0);
  split.rss = split.rest + split.files + split.shared;
  const auto take = [&](std::int64_t bytes) {
    const std::int64_t part = std::clamp<std::int64_t>(bytes, 0, split.rest);
    split.rest -= part;
    return part;
  };
  split.tensors = take(point.tensors);
  // Under another allocator, glibc's figures leave the tensors out and say nothing.
  split.heap_known = point.malloc_used >= point.tensors && point.malloc_used > 0;
  if (split.heap_known) {
    split.other_heap = take(point.malloc_used - point.tensors);
    split.kept_by_malloc = take(point.malloc_free);
  }
  return split;
}

void MemorySamples::Series::Add(const MemoryPoint& point) {
  constexpr std::size_t kMaxPoints = 512;
  if (!points.empty() && point.time - points.back().time < spacing) return;
  points.push_back(point);
  while (points.size() > kMaxPoints) {
    spacing = std::max<Nanos>(2 * spacing, 100'000);
    Thin(points, [this](const MemoryPoint& kept, const MemoryPoint& next, std::size_t /*index*/) {
      return next.time - kept.time < spacing;
    });
  }
}

void MemorySamples::OnPreamble(const Preamble& preamble) {
  if (!preamble.replaces_blocks) return;
  tensors_ = 0;
  state_.ForEachLive([&](const Block& block) { OnAlloc(block); });
  const std::int64_t shared = state_.level(format::kCpuDevice, format::Gauge::kOwnTensors).live - tensors_;
  for (const EarlierMemory& missed : preamble.missed_memory) {
    Add(missed.sample, missed.time, std::max<std::int64_t>(missed.own_bytes - shared, 0));
  }
}

void MemorySamples::Add(const MemorySample& sample, Nanos time, std::int64_t tensors) {
  if (sample.limit > 0) limit_ = sample.limit;
  if (sample.anon < 0 || state_.shutting_down) return;
  const std::int64_t own = std::clamp<std::int64_t>(sample.own, 0, sample.anon);
  const MemoryPoint point{
      .time = time,
      .tensors = tensors,
      .anon = sample.anon - own,
      .file = sample.file,
      .shared = sample.shared,
      .private_bytes = sample.private_bytes < 0 ? -1 : std::max<std::int64_t>(sample.private_bytes - own, 0),
      .malloc_used = sample.malloc_used,
      .malloc_free = sample.malloc_free};
  (sample.malloc_used >= 0 || sample.private_bytes >= 0 ? full_ : quick_).Add(point);

  MemorySplit split = SplitMemory(point);
  split.rest += own;
  split.rss += own;
  // Resident memory hardly falls when tensors are freed, and a sample with them alive says more.
  const auto rank = [](const MemorySplit& of) { return std::pair(of.heap_known, of.rss + of.tensors); };
  if (!split_ || rank(split) > rank(*split_)) split_ = split;
}

ProcessMemory MemorySamples::Summary() const {
  ProcessMemory memory{.split = split_, .limit = limit_};
  memory.points.reserve(quick_.points.size() + full_.points.size());
  std::ranges::merge(quick_.points, full_.points, std::back_inserter(memory.points), {}, &MemoryPoint::time,
                     &MemoryPoint::time);
  return memory;
}

}  // namespace memtrace
