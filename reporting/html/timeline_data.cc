#include "reporting/html/timeline_data.h"

#include <algorithm>
#include <map>
#include <nlohmann/json.hpp>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "reporting/explain/categorizer.h"
#include "reporting/html/timeline.h"
#include "reporting/replay/replay.h"
#include "reporting/util/status.h"

namespace memtrace {
namespace {

using nlohmann::json;

// The second replay: hands each lifetime to its device's timeline, and notes the phases while there is room.
class Filler : public LifetimeObserver {
 public:
  Filler(const ProcessState& state, Categorizer& categorizer, std::map<int, Timeline>& timelines,
         std::size_t most_phases)
      : LifetimeObserver(state), categorizer_(categorizer), timelines_(timelines), most_phases_(most_phases) {}

  void OnEnd() override {
    ForEachUnderWay([&](Lifetime lifetime) {
      lifetime.block = state().block(lifetime.block.index);
      Add(lifetime, state().now.tick + 1);
    });
  }

  [[nodiscard]] const std::vector<NamedSpan>& phases() const { return phases_; }

 private:
  void Began(const Lifetime& lifetime) override {
    const auto timeline = timelines_.find(lifetime.block.device);
    if (!lifetime.block.is_tensor() || timeline == timelines_.end()) return;
    if (!lifetime.allocated || !timeline->second.Keeps(lifetime.since.tick)) {
      phase_ = Phase::kUnknown;
      return;
    }
    // A phase lasts until the first allocation of the next.
    const Nanos now = state().now.time;
    if (phase_ != Phase::kUnknown) phases_.back().to = now;
    const Phase phase = categorizer_.roles().Of(lifetime.block.context).phase;
    if (phase == phase_) return;
    phase_ = phases_.size() < most_phases_ ? phase : Phase::kUnknown;
    if (phase_ != Phase::kUnknown) phases_.push_back({{now, now + 1}, std::string(PhaseName(phase))});
  }

  void Ended(const Lifetime& lifetime) override { Add(lifetime, state().now.tick); }

  void Add(const Lifetime& lifetime, std::int64_t end_tick) {
    const auto timeline = timelines_.find(lifetime.block.device);
    if (!lifetime.block.is_tensor() || timeline == timelines_.end()) return;
    timeline->second.Add(lifetime, end_tick, categorizer_.CategoryOf(lifetime.block));
  }

  Categorizer& categorizer_;
  std::map<int, Timeline>& timelines_;
  std::size_t most_phases_;
  std::vector<NamedSpan> phases_;
  Phase phase_ = Phase::kUnknown;
};

// `"name":[…]`. Long columns of numbers are written directly, as a JSON tree would take ten times the memory.
template <typename Rows, typename Value>
std::string Column(const char* name, const Rows& rows, Value value) {
  const auto append = [&](std::string* out, const auto& row) { absl::StrAppend(out, value(row)); };
  return absl::StrCat("\"", name, "\":[", absl::StrJoin(rows, ",", append), "]");
}

// Each value less the one before, the first less `previous`.
template <typename Rows, typename Value>
std::string DeltaColumn(const char* name, const Rows& rows, std::int64_t previous, Value value) {
  return Column(name, rows, [&](const auto& row) {
    const std::int64_t now = value(row);
    return now - std::exchange(previous, now);
  });
}

std::string Object(const char* name, std::initializer_list<std::string> columns) {
  return absl::StrCat("\"", name, "\":{", absl::StrJoin(columns, ","), "}");
}

json CurveData(const Envelope& envelope, Nanos origin) {
  std::vector<Nanos> times;
  std::vector<std::int64_t> bytes;
  const std::vector<Envelope::Stretch>& stretches = envelope.stretches();
  for (std::size_t i = 0; i < stretches.size(); ++i) {
    times.push_back(stretches[i].first - origin);
    bytes.push_back(stretches[i].high);
    if (!envelope.Rests(stretches[i], i + 1 < stretches.size() ? stretches[i + 1].first : INT64_MAX)) continue;
    times.push_back(stretches[i].last.time - origin);
    bytes.push_back(stretches[i].level);
  }
  return {{"time", times}, {"bytes", bytes}};
}

json SpansData(const std::vector<NamedSpan>& spans, Nanos origin) {
  json data = {{"from", json::array()}, {"to", json::array()}, {"name", json::array()}, {"depth", json::array()}};
  for (const NamedSpan& span : spans) {
    data["from"].push_back(span.from - origin);
    data["to"].push_back(span.to - origin);
    data["name"].push_back(span.name);
    data["depth"].push_back(span.depth);
  }
  return data;
}

// What page/series.js reads. Times are nanoseconds since the process began.
std::string TimelineDocument(const Timeline& timeline, const Envelope& reserved, const ProcessReport& process,
                             std::int64_t peak_bytes, Catalog::Process& catalog) {
  const Nanos origin = process.info.start_time;
  const std::vector<Moment>& moments = timeline.moments();
  const std::vector<Timeline::SingleBlock> blocks = timeline.SortedBlocks();
  const std::vector<Timeline::Change> changes = timeline.SortedChanges();
  std::int64_t peak = -1;
  std::vector<std::size_t> ooms;
  for (std::size_t i = 0; i < moments.size(); ++i) {
    if (peak < 0 && moments[i].level == peak_bytes) peak = static_cast<std::int64_t>(i);
    if (moments[i].oom) ooms.push_back(i);
  }
  const auto holder = [&](const auto& row) { return catalog.HolderIndex(row.holder); };
  const auto bytes = [](const auto& row) { return row.bytes; };
  return absl::StrCat(
      "{",
      Object("moments", {DeltaColumn("start", moments, origin, [](const Moment& m) { return m.start; }),
                         Column("offset", moments, [](const Moment& m) { return m.at.time - m.start; }),
                         Column("kind", moments, [](const Moment& m) { return static_cast<int>(m.kind); })}),
      ",",
      Object("blocks", {DeltaColumn("from", blocks, 0, [](const auto& b) { return b.from; }),
                        Column("moments", blocks, [](const auto& b) { return b.to - b.from; }),
                        Column("age", blocks, [&](const auto& b) { return moments[b.from].at.time - b.born; }),
                        Column("holder", blocks, holder), Column("bytes", blocks, bytes)}),
      ",",
      Object("changes", {DeltaColumn("moment", changes, 0, [](const auto& c) { return c.moment; }),
                         Column("count", changes, [](const auto& c) { return c.count; }),
                         Column("holder", changes, holder), Column("bytes", changes, bytes)}),
      ",", Column("ooms", ooms, [](std::size_t moment) { return moment; }), R"(,"reserved":)",
      CurveData(reserved, origin).dump(), R"(,"peak":)", peak, R"(,"end":)",
      std::max(process.end_time, moments.back().at.time) - origin, "}");
}

}  // namespace

absl::Status AddTimelines(const ProcessTrace& trace, const ProcessReport& process, const Allowance& allowance,
                          const OwnCodeRules& rules, Catalog& catalog, Page& page, Progress& progress, json& data) {
  Replay first(trace, &progress);
  Survey survey(first.state(), process, allowance);
  first.Attach(survey);
  MEMTRACE_RETURN_IF_ERROR(first.ToEnd());

  std::map<int, Timeline> timelines;
  for (const DeviceUsage& usage : process.devices) {
    std::vector<Moment> moments = survey.MomentsOf(usage.device);
    if (moments.empty()) continue;
    timelines.try_emplace(usage.device, std::move(moments), allowance.events / 2 / process.devices.size() + 1);
  }
  Replay second(trace, &progress);
  Categorizer categorizer(second.state());
  Filler filler(second.state(), categorizer, timelines, allowance.events / 8);
  second.Attach(categorizer);
  second.Attach(filler);
  MEMTRACE_RETURN_IF_ERROR(second.ToEnd());

  const Nanos origin = process.info.start_time;
  data["rss"] = CurveData(survey.rss(), origin);
  data["phases"] = SpansData(filler.phases(), origin);
  data["regions"] = SpansData(survey.regions(), origin);
  data["shortest_region"] = survey.shortest_region();
  Sites sites(second.state(), rules);
  Catalog::Process translator(catalog, sites);
  for (const auto& [device, timeline] : timelines) {
    const DeviceUsage& usage = *process.FindDevice(device);
    for (json& track : data["tracks"]) {
      if (track["device"] != usage.name) continue;
      track["timeline"] =
          page.AddDocument(TimelineDocument(timeline, survey.reserved(device), process, usage.peak.bytes, translator));
    }
  }
  return absl::OkStatus();
}

}  // namespace memtrace
