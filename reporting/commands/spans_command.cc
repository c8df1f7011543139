// `memtrace spans`: what a report leaves out when it keeps only each region's highest span.
#include <nlohmann/json.hpp>
#include <optional>
#include <utility>
#include <vector>

#include "absl/strings/numbers.h"
#include "reporting/analyses/span_tracker.h"
#include "reporting/commands/command.h"
#include "reporting/commands/reading.h"
#include "reporting/replay/replay.h"
#include "reporting/util/status.h"
#include "reporting/util/terminal.h"
#include "reporting/views/json_report.h"
#include "reporting/views/region_view.h"

namespace memtrace {
namespace {

using Json = nlohmann::ordered_json;

struct Filter {
  std::optional<std::string> name;
  std::optional<std::int64_t> number;
};

class SpanCollector final : public SpanTracker {
 public:
  SpanCollector(const ProcessState& state, Filter filter) : SpanTracker(state), filter_(std::move(filter)) {}
  [[nodiscard]] const std::vector<Span>& spans() const { return spans_; }

 private:
  void OnSpan(const Span& span) override {
    if (filter_.name && span.region.name != *filter_.name) return;
    if (filter_.number.value_or(span.region.id) == span.region.id) spans_.push_back(span);
  }

  Filter filter_;
  std::vector<Span> spans_;
};

Json DeviceToJson(const SpanDevice& usage, Sites& sites) {
  const std::vector<PeakTally::Share> at_peak = usage.at_peak.AtPeak();
  std::int64_t own_at_peak = 0;
  for (const PeakTally::Share& share : at_peak) own_at_peak += share.bytes;
  const Holding own = HoldShares(usage.at_own_peak.AtPeak(), usage.own_peak_bytes, sites);
  return {{"start_bytes", usage.start_bytes},
          {"peak_bytes", usage.peak_bytes},
          {"peak_sites", SpanSitesToJson(HoldShares(at_peak, own_at_peak, sites))},
          {"own_peak_bytes", usage.own_peak_bytes},
          {"own_sites", SpanSitesToJson(own)},
          {"sites_exact", own.sites_exact && usage.at_peak.level() == usage.peak_bytes}};
}

absl::StatusOr<int> PrintSpans(const Arguments& arguments) {
  Filter filter{arguments.Value("name")};
  if (const std::optional<std::string> number = arguments.Value("number")) {
    if (!absl::SimpleAtoi(*number, &filter.number.emplace()) || *filter.number < 1) {
      return absl::InvalidArgumentError("--number takes a whole number from 1, not '" + *number + "'");
    }
  }
  MEMTRACE_ASSIGN_OR_RETURN(const ReportOptions options, ReportOptionsFrom(arguments));
  MEMTRACE_ASSIGN_OR_RETURN(const Run run, OpenRunAloud(arguments.operands));
  Json spans = Json::array();
  for (const ProcessTrace& trace : run.processes) {
    Replay replay(trace);
    SpanCollector collector(replay.state(), filter);
    replay.Attach(collector);
    MEMTRACE_RETURN_IF_ERROR(replay.ToEnd());
    Sites sites(replay.state(), options.own_code);
    for (const Span& span : collector.spans()) {
      Json devices = Json::object();
      for (const auto& [device, usage] : span.devices) devices[DeviceName(device)] = DeviceToJson(usage, sites);
      spans.push_back({{"host", trace.info.host},
                       {"pid", trace.info.pid},
                       {"number", span.region.id},
                       {"name", span.region.name},
                       {"devices", std::move(devices)}});
    }
  }
  const Json document = {{"format", "memtrace-spans"}, {"version", 1}, {"spans", std::move(spans)}};
  MEMTRACE_RETURN_IF_ERROR(PrintResult(DumpJson(document)));
  return kExitOk;
}

}  // namespace

Command SpansCommand() {
  return {.name = "spans",
          .summary = "List every span of the program's regions, as JSON.",
          .usage = "[RUN...] [OPTIONS]",
          .description =
              "Lists every time that the program entered a region, with its peaks and their sites, as JSON. A report "
              "keeps only the highest span of each name.",
          .flags = WithOwnCodeFlags(
              {{"name", "NAME", "Only the spans of this region."}, {"number", "N", "Only each process's Nth span."}}),
          .examples = {"memtrace spans --name eval | jq '.spans[].devices.cpu.own_peak_bytes'"},
          .run = PrintSpans};
}

}  // namespace memtrace
