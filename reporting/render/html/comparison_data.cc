#include "reporting/render/html/comparison_data.h"

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "reporting/util/text.h"
#include "reporting/wording/comparison.h"

namespace memtrace {
namespace {

constexpr std::size_t kMostChanges = 50'000;  // over all peaks
constexpr std::size_t kFewestChanges = 20;    // per peak

Json LocationData(const Location& location) {
  return {{"file", location.file},
          {"line", location.line},
          {"function", location.QualifiedFunction()},
          {"source", location.source},
          {"native", location.native}};
}

// The `most` largest changes either way, and one row for all the others.
Json ChangesData(std::vector<gate::SiteChange> changes, std::size_t most) {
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
  Json rows = Json::array();
  for (const gate::SiteChange& change : changes) {
    Json site = LocationData(change.site);
    if (change.site.via) site["via"] = LocationData(*change.site.via);
    rows.push_back({{"site", std::move(site)},
                    {"old_bytes", change.old_bytes},
                    {"new_bytes", change.new_bytes},
                    {"tensors", gate::TensorChangeWords(change)}});
  }
  return rows;
}

Json PeaksData(const gate::Comparison& comparison) {
  const bool judged = comparison.outcome != gate::Outcome::kCompared && comparison.outcome != gate::Outcome::kUpdated;
  Json peaks = Json::array();
  for (const gate::PeakComparison& peak : comparison.peaks) {
    peaks.push_back(
        {{"label", peak.subject.Label()},
         {"process", peak.subject.process},
         {"device", peak.subject.device},
         {"region", peak.subject.region ? Json(*peak.subject.region) : Json()},
         {"has_old", peak.before.has_value()},
         {"has_new", peak.after.has_value()},
         {"old_bytes", peak.old_bytes()},
         {"new_bytes", peak.new_bytes()},
         {"verdict", judged ? gate::NameOf(peak.verdict) : ""},
         {"changes", ChangesData(peak.changes, std::max(kFewestChanges, kMostChanges / comparison.peaks.size()))}});
  }
  return peaks;
}

std::string PeakMessage(const gate::Explained& explained, bool at_moments) {
  const char* const what = at_moments ? "The total" : "The peak";
  const gate::PeakComparison& peak = *explained.peak;
  std::vector<std::string> parts = Sentences(peak);
  if (peak.faults.empty() && peak.before && peak.after) {
    parts.insert(parts.begin(), peak.growth() == 0
                                    ? absl::StrCat(what, " stayed at ", FormatBytes(peak.new_bytes()), ".")
                                    : absl::StrCat(what, " went from ", FormatBytes(peak.old_bytes()), " to ",
                                                   FormatBytes(peak.new_bytes()), ": ",
                                                   gate::FormatGrowth(peak.old_bytes(), peak.new_bytes()), "."));
  } else if (peak.faults.empty()) {
    parts.push_back(absl::StrCat("Only the ", peak.after ? "new" : "old",
                                 at_moments ? " run has this device, with " : " run has this peak, of ",
                                 FormatBytes(std::abs(peak.growth())), "."));
  }

  if (peak.before && peak.after && !peak.changes.empty()) {
    const gate::SiteChange& top = peak.growth() >= 0 ? peak.changes.front() : peak.changes.back();
    parts.push_back(absl::StrCat("The site that ", top.growth() > 0 ? "grew" : "shrank", " most is ",
                                 gate::Describe(top.site), " (", FormatBytesChange(top.growth()), ")."));
  }
  return absl::StrCat(gate::TitleOf(explained), ": ", absl::StrJoin(parts, " "));
}

Json SentencesData(const gate::Comparison& comparison) {
  Json sentences = Json::array();
  const auto add = [&](const std::string& tag, bool bad, const std::string& message) {
    sentences.push_back({{"tag", tag}, {"bad", bad}, {"message", message}});
  };
  for (const std::string& reason : Reasons(comparison)) add("not judged", true, reason);
  for (const gate::Incident& oom : comparison.new_ooms) add("new OOM", true, Sentence(oom));
  for (const gate::Explained& explained : gate::PeaksToExplain(comparison)) {
    const bool failed = explained.peak->verdict == gate::Verdict::kFailed;
    add(failed ? "too high" : "changed", failed, PeakMessage(explained, comparison.moments.has_value()));
  }
  for (const gate::Incident& leak : comparison.new_leaks) add("new leak", true, Sentence(leak));
  if (sentences.empty()) {
    const bool diff = comparison.outcome == gate::Outcome::kCompared;
    add(diff ? "same" : gate::NameOf(comparison.outcome), false,
        diff ? gate::kNothingChanged : gate::Headline(comparison) + ".");
  }
  for (const std::string& note : Notes(comparison)) add("note", false, note);
  return sentences;
}

}  // namespace

Json ComparisonData(const gate::Comparison& comparison, const std::string& inputs) {
  const bool diff = comparison.outcome == gate::Outcome::kCompared;
  return {{"command", diff ? "diff" : "check"},
          {"inputs", inputs},
          {"moments", comparison.moments ? Json(gate::Headline(comparison)) : Json()},
          {"outcome", diff ? Json() : Json(NameOf(comparison.outcome))},
          {"sentences", SentencesData(comparison)},
          {"peaks", PeaksData(comparison)}};
}

}  // namespace memtrace
