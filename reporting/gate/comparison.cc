#include "reporting/gate/comparison.h"

#include <cmath>
#include <map>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "reporting/util/text.h"

namespace memtrace::gate {
namespace {

std::optional<Peak> Find(const Measurement& measurement, const Subject& subject) {
  if (const auto found = measurement.peaks.find(subject); found != measurement.peaks.end()) return found->second;
  const auto sibling = measurement.peaks.lower_bound({.region = subject.region});
  if (subject.region && sibling != measurement.peaks.end() && sibling->first.region == subject.region) return Peak();
  return std::nullopt;
}

// Where the size cap dropped a region's detail, its bytes have no sites.
std::vector<SiteBytes> SitesOf(const std::optional<Peak>& peak) {
  if (!peak) return {};
  return peak->sites.empty() ? std::vector<SiteBytes>{{Site::Unknown(), peak->bytes}} : peak->sites;
}

void NoteDifference(const char* what, const std::string& before, const std::string& after, Comparison& comparison) {
  if (before.empty() || after.empty() || before == after) return;
  comparison.same_environment = false;
  comparison.notes.push_back(
      absl::StrCat(what, " differs: ", before, " before, ", after, " now. That alone can change a peak."));
}

}  // namespace

std::string PeakComparison::PhaseChange() const {
  if (!before || !after || before->phase == after->phase) return "";
  if (before->phase.empty()) return absl::StrCat("The peak moved into the ", after->phase, " phase of the step.");
  if (after->phase.empty()) return absl::StrCat("The peak moved out of the ", before->phase, " phase of the step.");
  return absl::StrCat("The peak moved to another phase of the step: from ", before->phase, " to ", after->phase, ".");
}

Comparison Compare(const Measurement& before, const Measurement& after) {
  std::map<Subject, PeakComparison> peaks;
  for (const Measurement* side : {&before, &after}) {
    for (const auto& [subject, unused] : side->peaks) peaks.try_emplace(subject);
  }
  Comparison comparison;
  for (auto& [subject, peak] : peaks) {
    peak = {.subject = subject, .before = Find(before, subject), .after = Find(after, subject)};
    peak.changes = SiteChanges(SitesOf(peak.before), SitesOf(peak.after));
    comparison.peaks.push_back(std::move(peak));
  }
  comparison.new_ooms = NewIncidents(before.ooms, after.ooms);
  comparison.new_leaks = NewIncidents(before.leaks, after.leaks);
  NoteDifference("torch's version", before.torch, after.torch, comparison);
  NoteDifference("The thread count", before.threads, after.threads, comparison);
  return comparison;
}

std::string FormatGrowth(std::int64_t old_bytes, std::int64_t new_bytes) {
  const std::int64_t growth = new_bytes - old_bytes;
  if (growth == 0 || old_bytes == 0) return FormatBytesChange(growth);
  const double percent = 100 * static_cast<double>(growth) / static_cast<double>(old_bytes);
  if (std::abs(percent) < 0.005) return absl::StrCat(FormatBytesChange(growth), " (<0.01%)");
  return absl::StrFormat("%s (%+.*f%%)", FormatBytesChange(growth), std::abs(percent) < 10 ? 2 : 0, percent);
}

}  // namespace memtrace::gate
