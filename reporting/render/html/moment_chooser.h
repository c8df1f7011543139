// Chooses the moments that a timeline keeps, and thins the curves and regions that are drawn beside it.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "reporting/facts/envelope.h"
#include "reporting/facts/history.h"
#include "reporting/model/report.h"

namespace memtrace {

// An instant at which the page knows all that was alive. It is drawn from `start` until the next moment's.
struct Moment {
  enum class Kind : std::uint8_t {  // page/series.js has the same numbers
    kExact = 0,                     // one event, in a stretch that keeps them all
    kHighest = 1,                   // the highest instant of a stretch
    kGap = 2,                       // the trace has nothing from here to the next moment
    kRepeats = 3,                   // the steps before go on repeating until the next moment
  };

  Nanos start = 0;
  Instant at;
  std::int64_t level = 0;
  Kind kind = Kind::kHighest;
  bool oom = false;
};

struct NamedSpan : TimeSpan {
  std::string name;
  std::size_t depth = 0;
};

// What one process may take of the file.
struct Allowance {
  std::int64_t events = 0;         // kept one by one
  std::size_t stretches = 0;       // per device, for the rest
  std::optional<TimeSpan> wanted;  // gets the larger part of `events`
};

// Every event is kept where all fit; otherwise around each device's peak, the first and last OOM, and at both ends.
class MomentChooser : public HistoryVisitor {
 public:
  MomentChooser(const History& history, const ProcessReport& process, const Allowance& allowance);

  // Ascending in tick. Their highest level is the highest that was replayed.
  [[nodiscard]] std::vector<Moment> MomentsOf(int device) const;
  [[nodiscard]] const Envelope& reserved(int device) const { return devices_.at(device).reserved; }
  [[nodiscard]] const Envelope& rss() const { return rss_; }
  [[nodiscard]] const std::vector<NamedSpan>& regions() const { return regions_; }
  // Regions shorter than this were left out, as there were too many.
  [[nodiscard]] Nanos shortest_region() const { return shortest_region_; }

 private:
  struct Device {
    Envelope tensors;
    Envelope reserved;
    std::int64_t ooms = 0;
  };
  struct Window {
    std::int64_t first = 0;  // ticks
    std::int64_t last = 0;
  };

  void OnChanged(const Block& block) override;
  void OnPreamble(bool replaces_blocks, std::optional<Unplayed> unplayed) override;
  void OnOom(const OomEvent& oom) override;
  void OnResident(Instant at, std::int64_t bytes, bool /*in_gap*/) override { rss_.Add(at, bytes); }
  void OnRegionEnd(const Region& region) override;
  void OnFinish() override;
  bool KeepsEvent();

  void AddRegion(const Region& region, std::size_t depth);

  const ProcessReport& process_;
  std::optional<TimeSpan> wanted_;
  std::int64_t wanted_events_ = 0;
  std::vector<Window> windows_;
  std::map<int, Device> devices_;
  Envelope rss_;
  std::size_t most_regions_;
  std::vector<NamedSpan> regions_;
  Nanos shortest_region_ = 0;
};

}  // namespace memtrace
