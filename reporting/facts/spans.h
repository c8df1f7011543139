// Follows the spans that a program labelled, and says what each needed on each device.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "reporting/facts/holding.h"
#include "reporting/read/run.h"
#include "reporting/replay/observer.h"
#include "reporting/replay/process_state.h"

namespace memtrace {

// Blocks that a span allocated, by context, as they were at its latest peak. Marking a peak copies nothing.
class PeakTally {
 public:
  void Add(const Block& block, std::int64_t sign);
  void ClearLive();
  // Takes the live blocks as the peak's if `level` is the highest so far.
  void Offer(std::int64_t level, Nanos time);

  [[nodiscard]] std::int64_t level() const { return level_; }
  [[nodiscard]] Nanos time() const { return time_; }
  [[nodiscard]] SumsByContext AtPeak() const;

 private:
  struct Entry {
    BlockSum live;
    BlockSum at_peak;  // valid if `peak` is the latest; otherwise `live` has not changed since then
    std::int64_t peak = 0;
  };

  absl::flat_hash_map<ContextId, Entry> entries_;
  std::int64_t peaks_ = 0;
  std::int64_t level_ = 0;
  Nanos time_ = 0;
};

// One span on one device, without shared memory received. The figures are the shim's own, which hold across gaps. For a
// span that did not end they are what was replayed.
struct SpanDevice {
  std::int64_t start_bytes = 0;
  std::int64_t peak_bytes = 0;
  std::int64_t own_peak_bytes = 0;  // the most alive at once of what the span allocated
  PeakTally at_peak;
  PeakTally at_own_peak;
  std::int64_t own_live_bytes = 0;
};

struct Span {
  Region region;
  std::map<int, SpanDevice> devices;  // always has the CPU
  std::int64_t since_tick = 0;        // of its beginning, or of the latest preamble that replaced the live blocks
  bool after_preamble = false;        // `since_tick` is a preamble's
};

// Sites for `sums`, largest first. Site::Unknown() holds what they lack of `bytes`.
Holding HoldSpan(const SumsByContext& sums, std::int64_t bytes, Sites& sites);

class SpanTracker : public Observer {
 public:
  // `ended` gets each span as it ends.
  SpanTracker(const ProcessState& state, std::function<void(const Span&)> ended)
      : state_(state), ended_(std::move(ended)) {}

  void OnPreamble(const Preamble& preamble) override;
  void OnAlloc(const Block& block) override {
    if (!open_.empty()) Count(block, 1);
  }
  void OnFree(const Block& block) override {
    if (!open_.empty()) Count(block, -1);
  }
  void OnRegionBegin(const Region& region) override;
  void OnRegionPeak(const Region& region, const RegionPeak& peak) override;
  void OnRegionEnd(const Region& region) override;

  [[nodiscard]] const std::map<std::int64_t, Span>& open() const { return open_; }

 private:
  Span& Open(const Region& region);
  void Count(const Block& block, std::int64_t sign);
  void Reload(Span& span) const;
  void Offer(SpanDevice& usage, int device) const;

  const ProcessState& state_;
  std::function<void(const Span&)> ended_;
  std::map<std::int64_t, Span> open_;  // by number
};

struct SpanReport {
  struct Device {
    std::string name;
    std::int64_t start_bytes = 0;
    std::int64_t peak_bytes = 0;
    Holding own_at_peak;  // what the span had allocated when the device was highest
    Holding own_peak;
    bool sites_exact = true;
  };

  std::string host;
  std::int64_t pid = 0;
  Region region;
  std::vector<Device> devices;
};

// Every wanted span of a run, where a report keeps only the highest of each name. It needs no other fact.
absl::StatusOr<std::vector<SpanReport>> ListSpans(const Run& run, const ReportOptions& options,
                                                  const std::function<bool(const Region&)>& wanted);

// Keeps the highest span of each name.
class Regions final : public SpanTracker {
 public:
  explicit Regions(const ProcessState& state) : SpanTracker(state, [this](const Span& span) { Add(span, by_name_); }) {}

  void OnRepeats(const Repeats& repeats) override {
    for (const auto& [name, count] : repeats.spans_unseen) {
      if (!name.empty()) by_name_[name].count += count;
    }
  }

  // Spans that are still open count too. The highest own peak comes first.
  std::vector<RegionUsage> Highest(Sites& sites) const;

 private:
  struct Best {
    std::int64_t start_bytes = 0;
    std::int64_t peak_bytes = 0;
    std::int64_t own_peak_bytes = 0;
    std::int64_t replayed_bytes = 0;  // what `sums` add up to
    Nanos time = 0;
    SumsByContext sums;
  };
  struct Named {
    std::int64_t count = 0;
    std::map<int, Best> devices;
  };

  static void Add(const Span& span, std::map<std::string, Named>& by_name);

  std::map<std::string, Named> by_name_;
};

}  // namespace memtrace
