// Follows the spans that a program labelled, and says what each needed on each device.
#pragma once

#include <cstdint>
#include <map>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "reporting/analyses/analysis.h"
#include "reporting/model/report.h"
#include "reporting/replay/process_state.h"
#include "reporting/sites/sites.h"

namespace memtrace {

// Blocks that a span allocated, by context, as they were at its latest peak. Marking a peak copies nothing.
class PeakTally {
 public:
  struct Share {
    ContextId context = 0;
    std::int64_t bytes = 0;
    std::int64_t count = 0;
  };

  void Add(ContextId context, std::int64_t bytes, std::int64_t count);
  void ClearLive();
  // Takes the live blocks as the peak's if `level` is the highest so far.
  void Offer(std::int64_t level, Nanos time);

  [[nodiscard]] std::int64_t level() const { return level_; }
  [[nodiscard]] Nanos time() const { return time_; }
  [[nodiscard]] std::vector<Share> AtPeak() const;

 private:
  struct Entry {
    Share live;
    Share at_peak;  // valid if `peak` is the latest; otherwise `live` has not changed since then
    std::int64_t peak = 0;
  };

  absl::flat_hash_map<ContextId, Entry> entries_;
  std::int64_t peaks_ = 0;
  std::int64_t level_ = 0;
  Nanos time_ = 0;
};

// One span on one device, in gated bytes. The figures are the shim's own, which hold across gaps. For a span that did
// not end they are what was replayed.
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
  std::int64_t since_tick = 0;        // of its beginning, or of the latest opening that replaced the live blocks
  bool reloaded = false;
};

// Sites for `shares`, largest first. Site::Unknown() holds what they lack of `bytes`.
Holding HoldShares(const std::vector<PeakTally::Share>& shares, std::int64_t bytes, Sites& sites);

class SpanTracker : public Analysis {
 public:
  explicit SpanTracker(const ProcessState& state) : state_(state) {}

  void OnOpening(const Opening& opening) override;
  void OnAlloc(const Block& block) override;
  void OnFree(const Block& block) override;
  void OnRegionBegin(const Region& region) override;
  void OnRegionPeak(const Region& region, int device, std::int64_t start, std::int64_t peak, std::int64_t own) override;
  void OnRegionEnd(const Region& region) override;
  void OnEnd() override;

 protected:
  // Gets each span as it ends, and those still open at the end of the trace.
  virtual void OnSpan(const Span& span) = 0;

 private:
  Span& Open(const Region& region);
  void Reload(Span& span) const;
  void Offer(SpanDevice& usage, int device) const;

  const ProcessState& state_;
  std::map<std::int64_t, Span> open_;  // by number
};

}  // namespace memtrace
