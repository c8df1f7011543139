// What a dry run's Python side wrote into the trace as facts. docs/trace-format.md has their spelling.
#include <algorithm>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "reporting/analyses/analyses.h"
#include "reporting/analyses/run_analyses.h"
#include "reporting/util/text.h"

namespace memtrace {
namespace {

constexpr std::string_view kPrefix = "dry_run.";

struct Placed {
  std::string kind;
  std::string detail;
  Site site;
};

std::int64_t NumberIn(const std::string& text) {
  std::int64_t number = 0;
  return absl::SimpleAtoi(text, &number) ? std::max<std::int64_t>(number, 0) : 0;
}

Placed ReadPlaced(const std::string& text, Sites& sites) {
  std::vector<std::string> fields = absl::StrSplit(text, '\t');
  fields.resize(6);
  return {fields[0], fields[1],
          fields[2].empty() ? Site::Unknown() : sites.OfLine(fields[2], NumberIn(fields[3]), fields[4], fields[5])};
}

void ReadFact(std::string_view name, const std::string& text, Sites& sites, DryRun& run) {
  if (name == "stop") {
    const std::pair<std::string, std::string> parts = absl::StrSplit(text, ' ');
    run.stop = NamedIn<DryRun::Stop>(kStopNames, parts.first).value_or(DryRun::Stop::kAsked);
    run.steps = NumberIn(parts.second);
  } else if (name == "ranks") {
    run.ranks = NumberIn(text);
  } else if (name == "more_doubts") {
    run.more_doubts = true;
  } else if (name == "not_reached.evaluation") {
    run.evaluation = ReadPlaced(text, sites).site;
  } else if (name == "refusal") {
    auto [kind, detail, site] = ReadPlaced(text, sites);
    run.refusal = {NamedIn<Refusal::Kind>(kRefusalKindNames, kind).value_or(Refusal::Kind::kUnsupported), detail, site};
  } else if (name.starts_with("doubt.")) {
    auto [kind, detail, site] = ReadPlaced(text, sites);
    run.doubts.push_back({NamedIn<Doubt::Kind>(kDoubtKindNames, kind).value_or(Doubt::Kind::kUnknown), detail, site});
  }
}

// On the stand-in, processes do not compete for a card.
void DoubtSharedCards(Report& report) {
  for (const DeviceUsage& card : report.devices) {
    if (card.device == format::kCpuDevice || card.process_count < 2 || card.peak.sites.empty()) continue;
    const auto holds_it_all = [&](const ProcessReport& process) {
      return std::ranges::any_of(process.devices, [&](const DeviceUsage& own) {
        return own.uuid == card.uuid && own.peak.bytes >= card.peak.bytes;
      });
    };
    if (std::ranges::any_of(report.processes, holds_it_all)) continue;
    report.dry_run->doubts.push_back(
        {Doubt::Kind::kSharedCard, std::to_string(card.peak.bytes), card.peak.sites[0].site});
  }
}

}  // namespace

void ReadDryRun(ProcessFacts& facts, ProcessReport& process) {
  const auto card = process.facts.find("dry_run");
  if (card == process.facts.end()) return;
  DryRun& run = process.dry_run.emplace(DryRun{.card = card->second});
  for (const auto& [name, text] : process.facts) {
    if (name.starts_with(kPrefix)) ReadFact(std::string_view(name).substr(kPrefix.size()), text, facts.sites, run);
  }
  // The Python side ends the job by _exit, which is otherwise a sign of trouble.
  if (process.facts.contains("dry_run.ended") && process.immediate_exit_status) {
    process.exit_status = std::exchange(process.immediate_exit_status, std::nullopt);
    process.ending = Ending::kExited;
  }
  // They hold source lines, which a report may have to leave out.
  std::erase_if(process.facts, [](const auto& fact) { return fact.first.starts_with(kPrefix); });
}

void MergeDryRuns(Report& report) {
  for (const ProcessReport& process : report.processes) {
    if (!process.dry_run) continue;
    const DryRun& own = *process.dry_run;
    DryRun& all = report.dry_run ? *report.dry_run : report.dry_run.emplace(DryRun{.card = own.card});
    if (all.stop == DryRun::Stop::kNone) std::tie(all.stop, all.steps) = std::pair(own.stop, own.steps);
    all.ranks = std::max(all.ranks, own.ranks);
    all.more_doubts |= own.more_doubts;
    if (!all.evaluation) all.evaluation = own.evaluation;
    if (!all.refusal) all.refusal = own.refusal;
    for (const Doubt& doubt : own.doubts) {
      const auto same = [&](const Doubt& other) { return other.kind == doubt.kind && other.site == doubt.site; };
      if (std::ranges::none_of(all.doubts, same)) all.doubts.push_back(doubt);
    }
  }
  if (!report.dry_run) return;
  DoubtSharedCards(report);
  std::ranges::stable_sort(report.dry_run->doubts, {}, &Doubt::kind);
}

}  // namespace memtrace
