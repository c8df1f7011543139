#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <iterator>
#include <optional>
#include <utility>
#include <variant>
#include <vector>

#include "reporting/analyses/ranking.h"
#include "reporting/analyses/run_analyses.h"
#include "reporting/analyses/trend.h"
#include "reporting/model/step_clock.h"

namespace memtrace {
namespace {

// Healthy programs grow by a few MiB of caches.
constexpr double kLeastGrowth = 6 << 20;
// Malloc's free lists take many steps to settle, and hold up to a few times the tensors' peak when they have.
constexpr double kLeastKeptGrowth = 32 << 20;
constexpr double kKeptPerPeak = 3;
// While each step's blocks are larger than the last step's, few of them fit where those were freed.
constexpr double kKeptPerRise = 16;

struct Growth {
  Cause part;
  Trend trend;
};

StepClock ClockOf(const ProcessReport& process) {
  if (process.steps.count == 0 || process.steps.rows.empty()) return {};
  std::vector<StepRow> rows;
  std::ranges::merge(process.steps.rows, process.steps.gap_ends, std::back_inserter(rows), {}, &StepRow::start,
                     &StepRow::start);
  std::vector<StepClock::Knot> knots;
  for (const StepRow& row : rows) {
    const auto step = static_cast<double>(row.first);
    if (knots.empty() ? step >= 0 : step > knots.back().step) knots.push_back({row.start, step});
  }
  knots.push_back({process.steps.end, static_cast<double>(process.steps.count)});
  return StepClock(std::move(knots));
}

// A worker's growth is given per step of the process that it works for.
const ProcessReport* ProcessWithSteps(const Report& report, const ProcessReport& process) {
  if (!process.info.worker) return &process;
  const ProcessReport* found = &process;
  for (const ProcessReport& other : report.processes) {
    const ProcessInfo& info = other.info;
    if (info.worker || other.steps.count == 0 || info.host != process.info.host || info.boot != process.info.boot)
      continue;
    if (info.pid == process.info.parent_pid) return &other;
    // A fork server stands between a worker and the process that it works for.
    if (found == &process && info.launch == process.info.launch) found = &other;
  }
  return found;
}

// Whole steps, since how far into its step a sample lies depends on how busy the machine was.
double StepsDone(const StepClock& clock, Nanos time) {
  return static_cast<double>(std::max<std::int64_t>(clock.StepAt(time), 0));
}

// `measure` gives nothing for a point that lacks what it needs.
template <typename Measure>
Trend TrendOf(const ProcessReport& process, const StepClock& clock, Measure measure) {
  std::vector<Reading> readings;
  for (const MemoryPoint& point : process.memory.points) {
    const std::optional<std::int64_t> bytes = measure(point);
    if (bytes && clock.Contains(point.time))
      readings.push_back({StepsDone(clock, point.time), static_cast<double>(*bytes)});
  }
  return FitTrend(readings, StepsDone(clock, process.end_time));
}

// With so few readings, the largest rise may be one jump, such as a garbage collection's, that happens to line up with
// the warm-up. Unless the others show enough growth by themselves, every interval must keep up a pace that would, and
// none may have most of the steps.
bool RestsOnOneInterval(const std::vector<Reading>& readings) {
  constexpr double kMostOfTheSteps = 2.0 / 3;
  if (readings.empty()) return false;
  const double span = readings.back().step - readings.front().step;
  double largest = 0;
  bool is_even = true;
  for (std::size_t i = 1; i < readings.size(); ++i) {
    const double rise = readings[i].bytes - readings[i - 1].bytes;
    const double steps = readings[i].step - readings[i - 1].step;
    largest = std::max(largest, rise);
    is_even = is_even && steps <= kMostOfTheSteps * span && (steps == 0 || rise / steps * span >= kLeastGrowth);
  }
  return !is_even && readings.back().bytes - readings.front().bytes - largest < kLeastGrowth;
}

// Private pages are costly to count, so there are few readings. A worker's first comes before its parent's first step.
// Any other process warms up in its own first step, and with one later jump that would look like steady growth.
// Readings after the loop are no use: what the parent frees then becomes private to the child.
// `less` picks what to take off each reading.
Trend TrendOfPrivatePages(const ProcessReport& process, const StepClock& clock, std::int64_t MemoryPoint::*less) {
  std::vector<Reading> readings;
  for (const MemoryPoint& point : process.memory.points) {
    if (point.private_bytes < 0 || point.time >= clock.end()) continue;
    if (!process.info.worker && clock.StepAt(point.time) < 1) continue;
    if (point.time < clock.start()) readings.clear();
    readings.push_back({StepsDone(clock, point.time), static_cast<double>(point.private_bytes - point.*less)});
  }
  if (RestsOnOneInterval(readings)) return {};
  return FitTrend(readings, StepsDone(clock, process.end_time), Scatter::kSlight);
}

std::optional<std::int64_t> If(bool measured, std::int64_t bytes) {
  return measured ? std::optional(bytes) : std::nullopt;
}

Trend Less(Trend trend, double bytes_per_step) {
  if (trend.bytes_per_step > 0) trend.growth *= 1 - bytes_per_step / trend.bytes_per_step;
  trend.bytes_per_step -= bytes_per_step;
  return trend;
}

// By how much the steps' own needs rise over the loop, as with batches that are sorted by length.
double RiseOfSteps(const ProcessReport& process) {
  const Steps& steps = process.steps;
  const auto cpu = std::ranges::find(steps.devices, format::kCpuDevice);
  if (cpu == steps.devices.end()) return 0;
  std::vector<Reading> peaks;
  for (const StepRow& row : steps.rows) {
    const std::int64_t peak = row.peaks[static_cast<std::size_t>(cpu - steps.devices.begin())];
    peaks.push_back({static_cast<double>(row.first), static_cast<double>(peak)});
  }
  Trend rise = FitTrend(peaks, static_cast<double>(process.steps.count));
  for (const Finding& finding : process.findings) {
    if (!std::holds_alternative<Leak>(finding.figures) || finding.device != DeviceName(format::kCpuDevice)) continue;
    rise = Less(rise, static_cast<double>(finding.bytes_per_step.value_or(0)));
  }
  return rise.steady ? std::max(rise.growth, 0.0) : 0;
}

std::optional<Growth> FindGrowth(const ProcessReport& process, const StepClock& clock) {
  using Point = const MemoryPoint&;
  const ProcessMemory& memory = process.memory;
  const auto trend_of = [&](auto measure) { return TrendOf(process, clock, measure); };
  const auto has_heap = [](Point p) { return p.malloc_used > 0 && p.malloc_used >= p.tensors; };
  const Trend tensors = trend_of([](Point p) { return If(true, p.tensors); });
  const Trend kept = trend_of([&](Point p) { return If(has_heap(p), p.malloc_free); });
  const Trend heap =
      Less(trend_of([&](Point p) { return If(has_heap(p), p.malloc_used - p.tensors); }), memory.borrowed_per_step);
  const Trend resident = Less(trend_of([](Point p) { return If(true, p.anon - p.tensors); }), memory.borrowed_per_step);
  // Two measures of resident memory besides tensors. `resident` scatters when malloc keeps the memory of freed tensors,
  // and `anon` when it gives that memory back. Whichever is steady is used.
  const Trend anon = Less(trend_of([](Point p) { return If(true, p.anon); }),
                          memory.borrowed_per_step + std::max(tensors.bytes_per_step, 0.0));
  const Trend rest = trend_of([&](Point p) { return If(has_heap(p), p.anon - p.malloc_used - p.malloc_free); });
  const auto grows = [&](const Trend& trend, double least) {
    return trend.steady && trend.growth >= least && trend.growth >= tensors.growth / 2;
  };

  if (grows(heap, kLeastGrowth)) {
    if (!grows(rest, kLeastGrowth)) return Growth{Cause::kHeap, heap};
    return Growth{heap.growth >= rest.growth ? Cause::kHeap : Cause::kOutsideMalloc, Less(heap, -rest.bytes_per_step)};
  }
  const Trend& total = resident.steady ? resident : anon;
  const DeviceUsage* cpu = process.FindDevice(format::kCpuDevice);
  const double peak = cpu == nullptr ? 0 : static_cast<double>(cpu->peak.bytes);
  if (grows(total, kLeastGrowth)) {
    if (grows(rest, kLeastGrowth) && 2 * rest.growth >= total.growth) return Growth{Cause::kOutsideMalloc, total};
    const bool by_malloc = kept.known && 2 * kept.growth >= total.growth;
    // Malloc's free lists can explain growth of up to a few times the tensors' peak, so only more than that is
    // reported.
    if (total.growth >=
        kKeptPerPeak * peak + kKeptPerRise * RiseOfSteps(process) + (by_malloc ? kLeastKeptGrowth : 0)) {
      return Growth{by_malloc ? Cause::kKeptByMalloc : Cause::kAnonymous, total};
    }
  }
  if (process.info.forked) {
    // A worker's private pages are its copies of the parent's and its own new ones. The new ones are subtracted as a
    // trend, or from each reading if no trend could be fitted.
    const Trend copied = resident.known ? Less(TrendOfPrivatePages(process, clock, &MemoryPoint::tensors),
                                               std::max(resident.bytes_per_step + memory.borrowed_per_step, 0.0))
                                        : TrendOfPrivatePages(process, clock, &MemoryPoint::anon);
    if (grows(copied, kLeastGrowth + peak)) return Growth{Cause::kCopiedPages, copied};
  }
  const Trend shared = trend_of([](Point p) { return If(p.shared >= 0, p.shared); });
  if (grows(shared, kLeastKeptGrowth + kKeptPerPeak * peak)) return Growth{Cause::kShared, shared};
  return std::nullopt;
}

void Place(const ProcessReport& process, const Growth& growth, Finding& finding, OutsideGrowth& figures) {
  if (growth.part != Cause::kHeap && growth.part != Cause::kOutsideMalloc && growth.part != Cause::kAnonymous) return;
  const ProcessMemory& memory = process.memory;
  const auto top = std::ranges::max_element(memory.heap_sites, {}, &HeapSite::grown_bytes);
  // Sampling that the growth itself set off covers only a part of the run.
  constexpr double kLeastSampled = 1 << 20;
  double sampled = 0;
  for (const HeapSite& site : memory.heap_sites) sampled += static_cast<double>(site.grown_bytes);
  const double to_explain = process.info.settings.heap ? growth.trend.growth : std::max(sampled, 4 * kLeastSampled);
  if (top != memory.heap_sites.end() && 4 * static_cast<double>(top->grown_bytes) >= to_explain) {
    finding.site = top->site;
    figures.site_bytes = top->grown_bytes;
  }
  if (growth.part != Cause::kOutsideMalloc) finding.extended_at = memory.graph_site;
  if (!finding.site) finding.site = finding.extended_at;
  figures.sampling_would_place_it = !finding.site && !process.info.settings.heap;
}

}  // namespace

void FindGrowthOutsideTensors(Report& report) {
  const ProcessReport* with_steps = nullptr;
  StepClock clock;
  for (ProcessReport& process : report.processes) {
    if (!process.info.tells.outside_tensors) continue;
    if (const ProcessReport* next = ProcessWithSteps(report, process); next != with_steps) {
      with_steps = next;
      clock = ClockOf(*next);
    }
    const std::optional<Growth> growth = FindGrowth(process, clock);
    if (!growth) continue;
    const std::int64_t grown = std::llround(growth->trend.growth);
    const double rate = growth->trend.bytes_per_step;
    const StepClock pace = with_steps->info.tells.pace ? clock : StepClock();
    Finding finding{.kind = FindingKind::kOutsideTensors,
                    .cause = growth->part,
                    .bytes_per_step = std::llround(rate),
                    .bytes_per_hour = PerHour(rate, pace),
                    .forecast = Extrapolate(HostRoom(process), rate, 0, pace),
                    .in_worker = process.info.worker,
                    .importance = GrowthImportance(grown, process.rss_peak_bytes)};
    Place(process, *growth, finding, finding.figures.emplace<OutsideGrowth>(OutsideGrowth{grown}));
    process.findings.push_back(std::move(finding));
  }
}

}  // namespace memtrace
