#include "reporting/explain/wording.h"

#include <algorithm>
#include <cmath>

#include "absl/strings/str_cat.h"
#include "reporting/replay/process_state.h"
#include "reporting/util/text.h"

namespace memtrace {
namespace {

double Share(std::int64_t part, std::int64_t whole) {
  return whole <= 0 ? 0 : std::clamp(static_cast<double>(part) / static_cast<double>(whole), 0.0, 1.0);
}

std::int64_t TwoDigits(std::int64_t count) {
  std::int64_t unit = 1;
  while (count / unit >= 100) unit *= 10;
  return count / unit * unit;
}

}  // namespace

std::string SiteWords(const Site& site) {
  return site.via ? absl::StrCat(site.Label(), " (via ", site.via->Label(), ")") : site.Label();
}

std::string LineWords(const Site& site) {
  constexpr std::size_t kWidth = 80;
  if (site.via || site.source.empty()) return SiteWords(site);
  return absl::StrCat(site.Label(), " (`", Shorten(site.source, kWidth), "`)");
}

std::string OnDevice(int device) {
  return device == format::kCpuDevice ? "" : absl::StrCat(" on ", DeviceName(device));
}

std::string FormatRate(double bytes) { return FormatBytes(std::max<std::int64_t>(std::llround(bytes), 1)); }

double GrowthImportance(std::int64_t grown, std::int64_t whole) { return 50 + 40 * Share(grown, whole); }

double AdviceImportance(std::int64_t saved, std::int64_t peak) { return 10 + 30 * Share(saved, peak); }

Room HostRoom(const ProcessReport& process) {
  return {process.memory.limit, process.rss_peak_bytes, "the host's or container's"};
}

void AddStepsLeft(const Room& room, double bytes_per_step, Finding& finding) {
  if (room.capacity <= 0 || bytes_per_step <= 0) return;
  constexpr double kMost = 1e15;
  const double left = std::clamp(static_cast<double>(room.capacity - room.used) / bytes_per_step, 0.0, kMost);
  const auto steps = static_cast<std::int64_t>(left);
  finding.figures["steps_left"] = steps;
  finding.figures["capacity_bytes"] = room.capacity;
  absl::StrAppend(&finding.message, " At this rate ", room.whose, " ", FormatBytes(room.capacity),
                  steps == 0 ? " is used up in the next step."
                             : absl::StrCat(" lasts about ", Counted(TwoDigits(steps), "more step"), "."));
}

}  // namespace memtrace
