#include "reporting/html/sentences.h"

#include <algorithm>
#include <map>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"
#include "reporting/util/text.h"

namespace memtrace {
namespace {

constexpr std::size_t kPlainRows = 20;
constexpr std::size_t kPlainWidth = 110;

std::string SiteName(const Site& site) {
  return site.via ? absl::StrCat(site.Label(), " via ", site.via->Label()) : site.Label();
}

std::string OomMessage(const Report& report, const Sentence& sentence, std::int64_t others) {
  const Oom& oom = *sentence.oom;
  std::string message = absl::StrCat(
      oom.cause == format::OomCause::kLimit ? "Over MEMTRACE_LIMIT on " : "Out of memory on ", oom.device,
      report.processes.size() > 1 ? absl::StrCat(" in ", report.processes[sentence.processes[0]].Label()) : "", ": ",
      SiteName(oom.site), " asked for ", FormatBytes(oom.requested_bytes), " while ", FormatBytes(oom.live_bytes),
      " was alive.");
  if (oom.cuda) absl::StrAppend(&message, " ", oom.cuda->explanation, " ", oom.cuda->advice);
  if (others > 0) absl::StrAppend(&message, " That line ran out ", Counted(others, "more time"), ".");
  return message;
}

// One sentence for each site, about its latest OOM: a search for a batch size, or every rank, fails in one place.
void AddOoms(const Report& report, std::vector<Sentence>& sentences) {
  std::map<std::string, std::pair<Sentence, std::int64_t>> by_site;
  for (std::size_t process = 0; process < report.processes.size(); ++process) {
    for (const Oom& oom : report.processes[process].ooms) {
      auto& [sentence, count] = by_site[absl::StrCat(oom.site.id, oom.cuda.has_value())];
      count += oom.repeats;
      if (sentence.oom == nullptr || sentence.processes[0] == process)
        sentence = {"oom", "", &oom.site, {process}, &oom};
    }
  }
  for (auto& [id, entry] : by_site) {
    entry.first.message = OomMessage(report, entry.first, entry.second - 1);
    sentences.push_back(entry.first);
  }
  std::stable_sort(sentences.begin(), sentences.end(),
                   [](const Sentence& a, const Sentence& b) { return a.oom->time > b.oom->time; });
}

Sentence PeakSentence(const DeviceUsage& device) {
  const Holding& peak = device.peak;
  const SiteUsage& top = peak.sites.front();
  std::string message = absl::StrCat("Tensors on ", device.name, " peak at ", FormatBytes(peak.bytes));
  if (device.process_count > 1) absl::StrAppend(&message, " over ", FormatCount(device.process_count), " processes");
  if (peak.step) absl::StrAppend(&message, " in step ", FormatCount(*peak.step));
  if (!peak.phase.empty()) absl::StrAppend(&message, " (", peak.phase, ")");
  absl::StrAppend(&message, ". The largest site is ", SiteName(top.site), ", with ", FormatBytes(top.bytes), " (",
                  FormatPercent(top.bytes, peak.bytes), ").",
                  device.peak_caveat.empty() ? "" : " This is a bound (" + device.peak_caveat + ").");
  return {"device", message, &top.site};
}

}  // namespace

// A source line may itself hold either mark, so all up to the last closing one goes.
std::string WithoutQuotedSource(const std::string& message) {
  const std::vector<std::string> parts = absl::StrSplit(message, " (`");
  std::string text = parts.front();
  for (std::size_t i = 1; i < parts.size(); ++i) {
    if (const std::size_t end = parts[i].rfind("`)"); end != std::string::npos) text += parts[i].substr(end + 2);
  }
  return text;
}

std::vector<Sentence> Sentences(const Report& report, bool with_source) {
  std::vector<Sentence> sentences;
  AddOoms(report, sentences);
  for (const Finding& finding : report.findings) {
    sentences.push_back({finding.kind, with_source ? finding.message : WithoutQuotedSource(finding.message),
                         finding.site ? &*finding.site : nullptr, finding.processes});
  }
  std::vector<const DeviceUsage*> devices;
  for (const DeviceUsage& device : report.devices) {
    if (!device.peak.sites.empty()) devices.push_back(&device);
  }
  std::stable_sort(devices.begin(), devices.end(),
                   [](const auto* a, const auto* b) { return a->peak.bytes > b->peak.bytes; });
  for (const DeviceUsage* device : devices) sentences.push_back(PeakSentence(*device));
  return sentences;
}

std::string PlainSummary(const Report& report, bool with_source) {
  std::string text;
  const auto paragraph = [&](const std::string& words) {
    absl::StrAppend(&text, Wrap(TerminalSafe(words), kPlainWidth, 0), "\n\n");
  };
  for (const std::string& problem : report.problems) paragraph(problem);
  for (const Sentence& sentence : Sentences(report, with_source)) paragraph(sentence.message);
  for (const DeviceUsage& device : report.devices) {
    absl::StrAppend(&text, device.name, ": ", FormatCount(device.peak.bytes), " bytes at the peak\n");
    for (std::size_t i = 0; i < std::min(kPlainRows, device.peak.sites.size()); ++i) {
      const SiteUsage& usage = device.peak.sites[i];
      absl::StrAppendFormat(&text, "%12s  %-32s  %s\n", FormatBytes(usage.bytes), TerminalSafe(SiteName(usage.site)),
                            with_source ? TerminalSafe(usage.site.source) : "");
    }
    text += '\n';
  }
  return text;
}

}  // namespace memtrace
