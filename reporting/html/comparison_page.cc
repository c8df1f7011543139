#include "reporting/html/comparison_page.h"

#include <algorithm>
#include <cstdlib>
#include <nlohmann/json.hpp>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "reporting/gate/views.h"
#include "reporting/gate/wording.h"
#include "reporting/html/catalog.h"
#include "reporting/html/html_report.h"
#include "reporting/html/sentences.h"
#include "reporting/util/text.h"

namespace memtrace {
namespace {

using nlohmann::json;

constexpr std::size_t kMostChanges = 50'000;  // over all peaks
constexpr std::size_t kFewestChanges = 20;    // per peak
constexpr std::size_t kPlainSites = 20;

ReportedRun Traced(const ComparedSide& side) {
  return side.run ? ReportedRun{&*side.run, &side.report} : ReportedRun();
}

void RemoveSource(Site& site) {
  site.source.clear();
  if (site.via) site.via->source.clear();
}

gate::Comparison WithoutSource(gate::Comparison comparison) {
  for (gate::PeakComparison& peak : comparison.peaks) {
    for (gate::SiteChange& change : peak.changes) RemoveSource(change.site);
    if (!peak.after) continue;
    for (gate::SiteBytes& held : peak.after->sites) RemoveSource(held.site);
  }
  for (std::vector<gate::Incident>* incidents : {&comparison.new_ooms, &comparison.new_leaks}) {
    for (gate::Incident& incident : *incidents) {
      RemoveSource(incident.site);
      incident.message = WithoutQuotedSource(incident.message);
    }
  }
  for (std::string& note : comparison.notes) note = WithoutQuotedSource(note);
  return comparison;
}

json LocationData(const Location& location) {
  return {{"file", location.file},
          {"line", location.line},
          {"function", QualifiedFunction(location)},
          {"source", location.source},
          {"native", location.native}};
}

// The `most` largest changes either way, and one row for all the others.
json ChangesData(std::vector<gate::SiteChange> changes, std::size_t most) {
  std::stable_sort(changes.begin(), changes.end(),
                   [](const auto& a, const auto& b) { return std::abs(a.growth()) > std::abs(b.growth()); });
  if (changes.size() > most + 1) {
    gate::SiteChange rest;
    rest.site.file = "other sites";
    for (; changes.size() > most; changes.pop_back()) {
      rest.old_bytes += changes.back().old_bytes;
      rest.new_bytes += changes.back().new_bytes;
    }
    changes.push_back(rest);
  }
  json rows = json::array();
  for (const gate::SiteChange& change : changes) {
    json site = LocationData(change.site);
    if (change.site.via) site["via"] = LocationData(*change.site.via);
    rows.push_back({{"site", std::move(site)}, {"old_bytes", change.old_bytes}, {"new_bytes", change.new_bytes}});
  }
  return rows;
}

json PeaksData(const gate::Comparison& comparison) {
  const bool judged = comparison.outcome != gate::Outcome::kCompared && comparison.outcome != gate::Outcome::kUpdated;
  json peaks = json::array();
  for (const gate::PeakComparison& peak : comparison.peaks) {
    peaks.push_back(
        {{"label", peak.subject.Label()},
         {"process", peak.subject.process},
         {"device", peak.subject.device},
         {"region", peak.subject.region ? json(*peak.subject.region) : json()},
         {"has_old", peak.before.has_value()},
         {"has_new", peak.after.has_value()},
         {"old_bytes", peak.old_bytes()},
         {"new_bytes", peak.new_bytes()},
         {"verdict", judged ? gate::NameOf(peak.verdict) : ""},
         {"changes", ChangesData(peak.changes, std::max(kFewestChanges, kMostChanges / comparison.peaks.size()))}});
  }
  return peaks;
}

std::string PeakMessage(const gate::Explained& explained) {
  const gate::PeakComparison& peak = *explained.peak;
  std::vector<std::string> parts = peak.faults;
  if (parts.empty() && peak.before && peak.after) {
    parts.push_back(peak.growth() == 0 ? absl::StrCat("The peak stayed at ", FormatBytes(peak.new_bytes()), ".")
                                       : absl::StrCat("The peak went from ", FormatBytes(peak.old_bytes()), " to ",
                                                      FormatBytes(peak.new_bytes()), ": ",
                                                      gate::FormatGrowth(peak.old_bytes(), peak.new_bytes()), "."));
  } else if (parts.empty()) {
    parts.push_back(absl::StrCat("Only the ", peak.after ? "new" : "old", " run has this peak, of ",
                                 FormatBytes(std::abs(peak.growth())), "."));
  }
  if (const std::string moved = peak.PhaseChange(); !moved.empty()) parts.push_back(moved);
  if (peak.before && peak.after && !peak.changes.empty()) {
    const gate::SiteChange& top = peak.growth() >= 0 ? peak.changes.front() : peak.changes.back();
    parts.push_back(absl::StrCat("The site that ", top.growth() > 0 ? "grew" : "shrank", " most is ",
                                 gate::Describe(top.site), " (", FormatBytesChange(top.growth()), ")."));
  }
  return absl::StrCat(gate::TitleOf(explained), ": ", absl::StrJoin(parts, " "));
}

json SentencesData(const gate::Comparison& comparison) {
  json sentences = json::array();
  const auto add = [&](const char* tag, bool bad, const std::string& message) {
    sentences.push_back({{"tag", tag}, {"bad", bad}, {"message", message}});
  };
  for (const std::string& reason : comparison.reasons) add("not judged", true, reason);
  for (const gate::Incident& oom : comparison.new_ooms) add("new OOM", true, oom.message);
  for (const gate::Explained& explained : gate::PeaksToExplain(comparison)) {
    const bool failed = explained.peak->verdict == gate::Verdict::kFailed;
    add(failed ? "too high" : "changed", failed, PeakMessage(explained));
  }
  for (const gate::Incident& leak : comparison.new_leaks) add("new leak", true, leak.message);
  if (sentences.empty()) {
    const bool diff = comparison.outcome == gate::Outcome::kCompared;
    add(diff ? "same" : gate::NameOf(comparison.outcome), false,
        diff ? "Every site holds what it held." : gate::Headline(comparison) + ".");
  }
  for (const std::string& note : comparison.notes) add("note", false, note);
  return sentences;
}

}  // namespace

absl::Status WriteComparisonPage(const Arguments& arguments, const gate::Comparison& comparison,
                                 const ComparedSide& before, const ComparedSide& after) {
  const gate::Comparison shown = arguments.Has("no-source") ? WithoutSource(comparison) : comparison;
  const bool diff = shown.outcome == gate::Outcome::kCompared;
  const json data = {{"command", diff ? "diff" : "check"},
                     {"inputs", before.name.empty() ? after.name : absl::StrCat(before.name, " → ", after.name)},
                     {"outcome", diff ? json() : json(gate::NameOf(shown.outcome))},
                     {"sentences", SentencesData(shown)},
                     {"peaks", PeaksData(shown)}};
  std::string text = gate::ComparisonText(shown, {}, kPlainSites);
  for (const std::string& reason : shown.reasons) absl::StrAppend(&text, TerminalSafe(reason), "\n");
  return WriteHtmlPage(arguments, {.title = "memtrace: " + gate::Headline(shown),
                                   .runs = {Traced(before), Traced(after)},
                                   .text = text,
                                   .comparison = &data});
}

}  // namespace memtrace
