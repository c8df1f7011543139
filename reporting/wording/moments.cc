#include "reporting/wording/moments.h"

#include <array>

#include "absl/strings/str_cat.h"
#include "reporting/util/text.h"
#include "reporting/wording/run.h"

namespace memtrace {
namespace {

std::string TimeOfMoment(const Report& report, const AtMoment& at) {
  return FormatDuration(at.live.time - report.StartOf(at.host));
}

}  // namespace

std::string MomentWords(const When& when) {
  return NameIn(std::array<std::string, 5>{"the peak", "the end", "the last OOM", FormatDuration(when.time),
                                           "the start of step " + FormatCount(when.step)},
                when.kind);
}

std::string MomentWords(const Report& report, const DeviceUsage& device) {
  const AtMoment& at = *device.at;
  const std::string time = TimeOfMoment(report, at);
  if (!at.exact || report.at->kind == When::Kind::kTime) return time + StepAndPhase(at.live);
  return absl::StrCat(MomentWords(*report.at), " (", time, ")");
}

std::vector<std::string> NearestMomentSentences(const Report& report) {
  for (const DeviceUsage& device : report.devices) {
    if (!device.at || device.at->exact) continue;
    return {
        absl::StrCat("The events at ", MomentWords(*report.at),
                     " were dropped, as happens past MEMTRACE_MAX_SIZE. This is the nearest moment that is known, at ",
                     TimeOfMoment(report, *device.at), StepAndPhase(device.at->live), ".")};
  }
  return {};
}

std::string MomentSentence(const Report& report, const DeviceUsage& device) {
  const Holding& live = device.at->live;
  std::string text = absl::StrCat("At ", MomentWords(report, device), ", tensors on ", device.name, " hold ",
                                  FormatBytes(live.bytes), ".");
  if (live.sites.empty()) return text;
  const SiteUsage& top = live.sites.front();
  return absl::StrCat(text, " The largest site is ", top.site.LabelWithVia(), ", with ", FormatBytes(top.bytes), " (",
                      FormatPercent(top.bytes, live.bytes), ").");
}

}  // namespace memtrace
