// The JSON trace events that Perfetto and chrome://tracing read, on the clock of torch.profiler's.
#include <array>
#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "reporting/render/export/export.h"
#include "reporting/render/export/window.h"
#include "reporting/render/json/values.h"
#include "reporting/util/status.h"
#include "reporting/util/text.h"
#include "reporting/wording/dry_run.h"

namespace memtrace {
namespace {

using format::Gauge;

// Added to a pid, for a thread that holds the steps and a process that holds the blocks, whose many tall tracks would
// bury the counters. Linux's own ids stay below 2^22.
constexpr std::int64_t kMadeUp = 1 << 23;
constexpr std::int64_t kPidsPerHost = 1 << 24;

// From 2.4 on, torch.profiler counts from the start of the present quarter of a mean year. Before, from 1970.
Nanos ProfilerBase(const ProcessInfo& info) {
  constexpr Nanos kQuarter = Nanos{7'889'238} * 1'000'000'000;
  const std::vector<std::string> parts = absl::StrSplit(info.torch, '.');
  std::pair version(0, 0);
  const bool known =
      parts.size() >= 2 && absl::SimpleAtoi(parts[0], &version.first) && absl::SimpleAtoi(parts[1], &version.second);
  return known && version < std::pair(2, 4) ? 0 : info.start_unix / kQuarter * kQuarter;
}

std::string Quote(const std::string& text) { return Json(ValidUtf8(text)).dump(); }

std::string Micros(Nanos time) {
  const Nanos size = time < 0 ? -time : time;
  return absl::StrCat(time < 0 ? "-" : "", size / 1000, ".", absl::Dec(size % 1000, absl::kZeroPad3));
}

// Writes one process's events.
class EventWriter {
 public:
  EventWriter(OutputFile& out, const ProcessInfo& info, std::int64_t pid, Nanos base, std::int64_t& count)
      : out_(out), pid_(pid), shift_(info.start_unix - base - info.start_time), count_(count) {}

  // `fields` are JSON members.
  void Write(const char* phase, Nanos time, const std::string& fields) { WriteFor(pid_, phase, time, fields); }
  void WriteForBlocks(const char* phase, Nanos time, const std::string& fields) {
    WriteFor(pid_ + kMadeUp, phase, time, fields);
  }
  void Counter(Nanos time, const std::string& name, std::int64_t bytes) {
    Write("C", time, absl::StrCat(R"("name":")", name, R"(","args":{"bytes":)", bytes, "}"));
  }
  // Spans that may overlap. `fields` name one, and are the same at both ends.
  static std::string Span(const char* category, const std::string& quoted_name, std::int64_t id) {
    return absl::StrCat(R"("cat":")", category, R"(","name":)", quoted_name, R"(,"id2":{"local":"0x)", absl::Hex(id),
                        "\"}");
  }

 private:
  void WriteFor(std::int64_t pid, const char* phase, Nanos time, const std::string& fields) {
    out_.Write(absl::StrCat(count_++ == 0 ? "" : ",\n", R"({"ph":")", phase, R"(","pid":)", pid, R"(,"tid":)",
                            pid_ + kMadeUp, R"(,"ts":)", Micros(time + shift_), ",", fields, "}"));
  }

  OutputFile& out_;
  std::int64_t pid_;
  Nanos shift_;
  std::int64_t& count_;
};

const char* GaugeName(Gauge gauge) {
  constexpr std::array<const char*, format::kGaugeCount> kNames = {
      "tensors", "gated", "borrowed", "reserved", "pinned", "other libraries", "sampled heap"};
  return kNames[static_cast<std::size_t>(gauge)];
}

class PerfettoVisitor final : public WindowVisitor {
 public:
  PerfettoVisitor(const History& history, const Window& window, const ExportJob& job, EventWriter& writer)
      : WindowVisitor(history, window), job_(job), sites_(job.SitesOf(history)), writer_(writer) {}

  void OnOom(const OomEvent& oom) override {
    if (!InWindow() || !Chosen(oom.device)) return;
    writer_.Write("i", oom.time,
                  absl::StrCat(R"("s":"p","cat":"oom","name":"out of memory on )", DeviceName(oom.device),
                               R"(","args":{"requested_bytes":)", oom.requested, R"(,"live_bytes":)", oom.live, ",",
                               NamesOf(oom.context).arguments, TensorArguments(oom.tensor, oom.context), "}"));
  }

  void OnPreamble(bool replaces_blocks, std::optional<Unplayed> unplayed) override {
    WindowVisitor::OnPreamble(replaces_blocks, unplayed);
    if (!unplayed || !InWindow()) return;
    const std::string span = unplayed->repeats ? EventWriter::Span("repeats", R"("more of the same steps")", 0)
                                               : EventWriter::Span("gap", R"("not in the trace")", 0);
    writer_.Write("b", unplayed->begin, span);
    writer_.Write("e", now().time, span);
  }

  void OnResident(Instant at, std::int64_t bytes, bool in_gap) override {
    if (!in_gap && InWindow()) writer_.Counter(at.time, "RSS", bytes);
  }

  void OnRegionEnd(const Region& region) override {
    if (InWindow()) WriteRegion(region, now().time);
  }

 private:
  struct Names {
    std::string site;  // quoted
    std::string arguments;
  };
  struct Counter {
    std::int64_t bytes = 0;
    std::int64_t written = 0;
  };

  [[nodiscard]] bool Chosen(int device) const { return !job_.device || DeviceName(device) == *job_.device; }
  [[nodiscard]] bool HasSpan(const Block& block) const { return block.is_tensor() && block.size >= job_.min_size; }

  const Names& NamesOf(ContextId context) {
    Names& names = names_[context];
    if (!names.site.empty()) return names;
    const Site& site = sites_.Of(context);
    names.site = Quote(absl::StrCat(DeviceName(history().definitions.contexts[context].device), " ", site.Label()));
    names.arguments = absl::StrCat(R"("site":)", Quote(site.Label()), R"(,"function":)", Quote(site.function),
                                   site.via ? absl::StrCat(R"(,"via":)", Quote(site.via->Label())) : "");
    return names;
  }

  // Each starts with a comma.
  [[nodiscard]] std::string TensorArguments(const format::Description& description, ContextId context) const {
    const TensorUsage tensor = TensorOf(description, history().definitions, context);
    std::string text;
    for (const auto& [key, value] :
         {std::pair("tensor", ShapeWords(tensor)), {"operator", tensor.op}, {"module", tensor.module.value_or("")}}) {
      if (!value.empty()) absl::StrAppend(&text, ",\"", key, "\":", Quote(value));
    }
    return text;
  }

  std::string SpanOf(const Lifetime& lifetime) {
    return EventWriter::Span("block", NamesOf(lifetime.block.context).site, lifetime.serial);
  }

  void Enter(const Lifetime& lifetime, Nanos time) override {
    const Block& block = lifetime.block;
    if (!Chosen(block.device)) return;
    counters_[{block.device, block.gauge()}].bytes += block.size;
    if (!HasSpan(block)) return;
    const std::string span = SpanOf(lifetime);
    first_descriptions_[block.index] = block.description;
    writer_.WriteForBlocks("b", time,
                           absl::StrCat(span, R"(,"args":{"bytes":)", block.size, ",", NamesOf(block.context).arguments,
                                        TensorArguments(block.description, block.context),
                                        block.grouped ? absl::StrCat(R"(,"blocks":)", block.count) : "", "}"));
  }

  void Leave(const Lifetime& lifetime, Nanos time) override {
    const Block& block = lifetime.block;
    if (!Chosen(block.device)) return;
    counters_[{block.device, block.gauge()}].bytes -= block.size;
    if (!HasSpan(block)) return;
    // A viewer adds the arguments of a span's end to those of its beginning.
    const std::string later =
        first_descriptions_[block.index] == block.description ? "" : TensorArguments(block.description, block.context);
    writer_.WriteForBlocks("e", time, SpanOf(lifetime) + (later.empty() ? "" : R"(,"args":{)" + later.substr(1) + "}"));
  }

  void Settle(Nanos time) override {
    for (auto& [key, counter] : counters_) {
      if (counter.bytes == counter.written) continue;
      counter.written = counter.bytes;
      writer_.Counter(time, absl::StrCat(DeviceName(key.first), " ", GaugeName(key.second)), counter.bytes);
    }
  }

  void Close(Nanos time) override {
    ForEachUnderWay([&](const Lifetime& lifetime) { Leave(lifetime, time); });
    for (const Region& region : open_regions()) WriteRegion(region, time);
  }

  void WriteRegion(const Region& region, Nanos end) {
    if (region.name.empty()) return;
    const std::string span = EventWriter::Span("region", Quote(region.name), region.id);
    writer_.Write("b", region.begin, span);
    writer_.Write("e", end, span);
  }

  const ExportJob& job_;
  Sites sites_;
  EventWriter& writer_;
  SideTable<Names> names_;
  SideTable<format::Description> first_descriptions_;  // by Block::index
  std::map<std::pair<int, Gauge>, Counter> counters_;
};

absl::Status WriteProcess(const ExportJob& job, std::size_t index, EventWriter& writer) {
  const ProcessReport& process = job.report.processes[index];
  WindowVisitor::Window window;
  if (job.steps) {
    window.time = TimeOfSteps(process.steps, *job.steps);
    if (!window.time) return absl::OkStatus();
  }
  const std::string name = absl::StrCat(process.Label(), job.report.hosts.size() > 1 ? " on " + process.info.host : "",
                                        process.dry_run ? ", " + DryRunWords(process.dry_run->card) : "");
  const Nanos start = process.info.start_time;
  writer.Write("M", start, absl::StrCat(R"("name":"process_name","args":{"name":)", Quote(name), "}"));
  writer.WriteForBlocks("M", start,
                        absl::StrCat(R"("name":"process_name","args":{"name":)", Quote(name + ": blocks"), "}"));
  writer.Write("M", start, R"("name":"thread_name","args":{"name":"steps"})");
  for (const StepSpan& step : StepSpans(process.steps)) {
    if (job.steps && !step.steps.Overlaps(*job.steps)) continue;
    const auto [first, last] = step.steps;
    const std::string label = first == last ? absl::StrCat("step ", first) : absl::StrCat("steps ", first, "-", last);
    writer.Write("X", step.from,
                 absl::StrCat(R"("cat":"step","name":")", label, R"(","dur":)", Micros(step.to - step.from)));
  }

  return PerfettoVisitor(*job.histories.by_process.at(index), window, job, writer).Visit();
}

}  // namespace

absl::StatusOr<std::string> ExportPerfetto(const ExportJob& job, OutputFile& out) {
  const Nanos base = ProfilerBase(job.report.processes[job.processes.front()].info);
  out.Write(absl::StrCat(R"({"displayTimeUnit":"ms","baseTimeNanoseconds":)", base, R"(,"traceEvents":[)", "\n"));

  std::int64_t count = 0;
  std::set<std::int64_t> pids;
  for (const std::size_t index : job.processes) {
    const ProcessInfo& info = job.report.processes[index].info;
    // The real pid puts the tracks beside torch.profiler's. Another host or an exec may have used it already.
    std::int64_t pid = info.pid;
    while (!pids.insert(pid).second) pid += kPidsPerHost;
    EventWriter writer(out, info, pid, base, count);
    MEMTRACE_RETURN_IF_ERROR(WriteProcess(job, index, writer));
  }
  out.Write("\n]}\n");
  constexpr std::int64_t kHeavy = 5'000'000;
  return absl::StrCat(Counted(count, "trace event"),
                      count > kHeavy ? "; if that is too much for the viewer, use --steps or --min-size" : "");
}

}  // namespace memtrace
