#include "reporting/render/text/memory.h"

#include <algorithm>
#include <cstdint>
#include <tuple>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "reporting/render/text/tables.h"
#include "reporting/util/text.h"
#include "reporting/wording/run.h"

namespace memtrace {
namespace {

constexpr std::size_t kModulesInText = 4;

// Of the device with the highest step, and a card rather than the CPU.
std::string PeakRange(const Steps& steps) {
  std::string text;
  std::pair<bool, std::int64_t> best;
  for (std::size_t i = 0; i < steps.devices.size() && !steps.rows.empty(); ++i) {
    const auto [least, most] =
        std::ranges::minmax_element(steps.rows, {}, [&](const StepRow& row) { return row.peaks[i]; });
    const std::pair weight(steps.devices[i] != format::kCpuDevice && most->peaks[i] > 0, most->peaks[i]);
    if (weight <= best) continue;
    best = weight;
    const std::string low = FormatBytes(least->peaks[i]);
    const std::string high = FormatBytes(most->peaks[i]);
    text = absl::StrCat(steps.partial ? " The steps that were kept peak" : " They peak",
                        steps.devices[i] == format::kCpuDevice ? "" : " on " + DeviceName(steps.devices[i]), " at ",
                        low == high ? low : absl::StrCat(low, " to ", high), ".");
  }
  return text;
}

// Memory is sampled only now and then, so the line says when, and says so if the tensors were far from their peak then.
std::string SplitWords(const MemorySplit& split, const ProcessReport& process) {
  std::vector<std::string> parts;
  for (const auto& [name, bytes] : {std::pair{"tensors ", split.tensors},
                                    {"other heap ", split.other_heap},
                                    {"freed but kept by malloc ", split.kept_by_malloc},
                                    {"libraries and mapped files ", split.files},
                                    {"shared ", split.shared},
                                    {"the rest ", split.rest}}) {
    if (bytes > 0) parts.push_back(name + FormatBytes(bytes));
  }
  const DeviceUsage* cpu = process.FindDevice(format::kCpuDevice);
  const bool off_peak = cpu != nullptr && split.tensors < cpu->own_tensors_peak.bytes / 2;
  return absl::StrCat(FormatBytes(split.rss), " resident when sampled at ",
                      FormatDuration(split.time - process.info.start_time),
                      off_peak ? ", which was not at the tensors' peak: " : ": ", absl::StrJoin(parts, ", "), ".");
}

}  // namespace

std::string RenderCategoryDetail(const Holding& holding, const Terminal& terminal) {
  const std::int64_t activations = holding.categories[static_cast<std::size_t>(Category::kActivations)];
  std::vector<std::string> modules;
  for (const GroupUsage& group : holding.activation_modules) {
    if (modules.size() == kModulesInText || 50 * group.bytes < activations) break;
    modules.push_back(absl::StrCat(group.label, " ", FormatPercent(group.bytes, activations)));
  }
  std::int64_t casts = 0;
  for (const SiteUsage& usage : holding.sites) {
    for (const TensorUsage& tensor : usage.tensors)
      casts += tensor.role == TensorRole::kAutocastWeight ? tensor.bytes : 0;
  }
  std::string text;
  if (10 * activations >= holding.bytes && !modules.empty()) {
    text += RenderParagraph("  ", Ink::kPlain, "activations by module: " + absl::StrJoin(modules, ", "), terminal);
  }
  if (100 * casts > holding.bytes) {
    text += RenderParagraph("  ", Ink::kPlain,
                            absl::StrCat(FormatBytes(casts), " of the temporaries are autocast's copies of weights"),
                            terminal);
  }
  return text;
}

std::string RenderStepsAndMemory(const Report& report, std::size_t rows, const Terminal& terminal) {
  const auto process = std::ranges::max_element(report.processes, {}, [](const ProcessReport& candidate) {
    return std::tuple(!candidate.info.worker, candidate.steps.count, candidate.rss_peak_bytes);
  });
  if (process == report.processes.end()) return "";
  const std::string who = report.processes.size() > 1 ? " of " + process->Label() : "";
  std::string text;
  if (process->steps.count > 0) {
    text += RenderParagraph(absl::StrCat("Steps", who, ": "), Ink::kBold,
                            absl::StrCat(FormatCount(process->steps.count), ", counted ", MethodWords(process->steps),
                                         ".", PeakRange(process->steps)),
                            terminal);
  }
  const ProcessMemory& memory = process->memory;
  if (memory.split)
    text +=
        RenderParagraph(absl::StrCat("Memory", who, ": "), Ink::kBold, SplitWords(*memory.split, *process), terminal);
  std::vector<std::string> sites;
  for (std::size_t i = 0; i < std::min(memory.heap_sites.size(), rows); ++i) {
    sites.push_back(
        absl::StrCat(memory.heap_sites[i].site.LabelWithVia(), " ", FormatBytes(memory.heap_sites[i].bytes)));
  }
  if (!sites.empty())
    text += RenderParagraph("Heap, estimated from samples: ", Ink::kBold, absl::StrJoin(sites, ", "), terminal);
  return text.empty() ? "" : "\n" + text;
}

}  // namespace memtrace
