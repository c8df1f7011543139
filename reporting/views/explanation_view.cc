#include "reporting/views/explanation_view.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "reporting/explain/wording.h"
#include "reporting/replay/process_state.h"
#include "reporting/util/text.h"
#include "reporting/views/json_report.h"
#include "reporting/views/text_tables.h"

namespace memtrace {
namespace {

using Json = nlohmann::ordered_json;

constexpr std::size_t kModulesInText = 4;
constexpr std::size_t kHeapSitesInJson = 100;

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
    text = absl::StrCat(steps.partial ? " Those whose detail remains peak" : " They peak", OnDevice(steps.devices[i]),
                        " at ", low == high ? low : absl::StrCat(low, " to ", high), ".");
  }
  return text;
}

std::string SplitWords(const MemorySplit& split) {
  std::vector<std::string> parts = {"tensors " + FormatBytes(split.tensors)};
  for (const auto& [name, bytes] : {std::pair{"other heap ", split.other_heap},
                                    {"freed but kept by malloc ", split.kept_by_malloc},
                                    {"libraries and mapped files ", split.files},
                                    {"shared ", split.shared},
                                    {"the rest ", split.rest}}) {
    if (bytes > 0) parts.push_back(name + FormatBytes(bytes));
  }
  return absl::StrCat(FormatBytes(split.rss), " resident when sampled: ", absl::StrJoin(parts, ", "), ".");
}

double SecondsSince(Nanos start, Nanos time) {
  const Nanos microseconds = (time - start) / 1000;
  return static_cast<double>(microseconds) / 1e6;
}

// Columns, not rows: a long run has thousands of steps.
Json StepsToJson(const Steps& steps, Nanos start) {
  Json json = {{"counted", steps.method},     {"partial", steps.partial}, {"first_step", Json::array()},
               {"step_count", Json::array()}, {"seconds", Json::array()}, {"peak_bytes", Json::object()}};
  for (const StepRow& row : steps.rows) {
    json["first_step"].push_back(row.first);
    json["step_count"].push_back(row.count);
    json["seconds"].push_back(SecondsSince(start, row.start));
    for (std::size_t i = 0; i < steps.devices.size(); ++i) {
      json["peak_bytes"][DeviceName(steps.devices[i])].push_back(row.peaks[i]);
    }
  }
  return json;
}

Json TimelineToJson(const std::vector<CategoryPoint>& points, Nanos start) {
  Json json = Json::object();
  for (const CategoryPoint& point : points) {
    json["seconds"].push_back(SecondsSince(start, point.time));
    for (std::size_t i = 0; i < kCategoryNames.size(); ++i)
      json[std::string(kCategoryNames[i])].push_back(point.bytes[i]);
  }
  return json;
}

Json MemoryToJson(const ProcessMemory& memory, Nanos start) {
  if (!memory.split) return {};
  const MemorySplit& split = *memory.split;
  const auto if_heap_known = [&](std::int64_t bytes) { return split.heap_known ? Json(bytes) : Json(); };
  Json json = {{"seconds", SecondsSince(start, split.time)},
               {"rss_bytes", split.rss},
               {"tensor_bytes", split.tensors},
               {"other_heap_bytes", if_heap_known(split.other_heap)},
               {"kept_by_malloc_bytes", if_heap_known(split.kept_by_malloc)},
               {"file_bytes", split.files},
               {"shared_bytes", split.shared},
               {"rest_bytes", split.rest},
               {"limit_bytes", memory.limit < 0 ? Json() : Json(memory.limit)}};
  for (std::size_t i = 0; i < std::min(memory.heap_sites.size(), kHeapSitesInJson); ++i) {
    const HeapSite& usage = memory.heap_sites[i];
    json["heap_sites"].push_back({{"site", SiteToJson(usage.site)},
                                  {"estimated_bytes", usage.bytes},
                                  {"estimated_grown_bytes", usage.grown_bytes}});
  }
  return json;
}

}  // namespace

std::string RenderCategoryDetail(const Holding& holding, const Terminal& terminal) {
  std::vector<std::string> clauses;
  if (holding.mapped_parameter_bytes > 0) {
    clauses.push_back(
        absl::StrCat("beside them, ", FormatBytes(holding.mapped_parameter_bytes), " of mapped parameters"));
  }
  const std::int64_t activations = holding.categories[static_cast<std::size_t>(Category::kActivations)];
  std::vector<std::string> modules;
  for (const GroupUsage& group : holding.activation_modules) {
    if (modules.size() == kModulesInText || 50 * group.bytes < activations) break;
    modules.push_back(absl::StrCat(group.label, " ", FormatPercent(group.bytes, activations)));
  }
  if (10 * activations >= holding.bytes && !modules.empty()) {
    clauses.push_back("activations by module: " + absl::StrJoin(modules, ", "));
  }
  return clauses.empty() ? "" : RenderParagraph("  ", Ink::kPlain, absl::StrJoin(clauses, "; "), terminal);
}

std::string RenderStepsAndMemory(const Report& report, std::size_t rows, const Terminal& terminal) {
  const auto process = std::ranges::max_element(report.processes, {}, [](const ProcessReport& candidate) {
    return std::tuple(!candidate.info.worker, candidate.steps, candidate.rss_peak_bytes);
  });
  if (process == report.processes.end()) return "";
  const std::string who = report.processes.size() > 1 ? " of " + process->Label() : "";
  std::string text;
  if (process->steps > 0) {
    text += RenderParagraph(absl::StrCat("Steps", who, ": "), Ink::kBold,
                            absl::StrCat(FormatCount(process->steps), ", counted ", process->step_detail.method, ".",
                                         PeakRange(process->step_detail)),
                            terminal);
  }
  const ProcessMemory& memory = process->memory;
  if (memory.split)
    text += RenderParagraph(absl::StrCat("Memory", who, ": "), Ink::kBold, SplitWords(*memory.split), terminal);
  std::vector<std::string> sites;
  for (std::size_t i = 0; i < std::min(memory.heap_sites.size(), rows); ++i) {
    sites.push_back(absl::StrCat(SiteWords(memory.heap_sites[i].site), " ", FormatBytes(memory.heap_sites[i].bytes)));
  }
  if (!sites.empty())
    text += RenderParagraph("Heap, estimated from samples: ", Ink::kBold, absl::StrJoin(sites, ", "), terminal);
  return text.empty() ? "" : "\n" + text;
}

void AddCategoryDetail(const Holding& holding, Json& json) {
  json["mapped_parameter_bytes"] = holding.mapped_parameter_bytes;
  Json& modules = json["activation_modules"] = Json::array();
  for (const GroupUsage& group : holding.activation_modules) {
    modules.push_back({{"label", group.label}, {"bytes", group.bytes}, {"count", group.count}});
  }
}

void AddStepsAndMemory(const ProcessReport& process, Json& json) {
  const Nanos start = process.info.start_time;
  json["step_detail"] = process.steps == 0 ? Json() : StepsToJson(process.step_detail, start);
  json["memory"] = MemoryToJson(process.memory, start);
  for (const DeviceUsage& usage : process.devices) {
    Json& device = json["devices"][usage.name];
    for (const Category category : {Category::kParameters, Category::kGradients, Category::kOptimizer}) {
      const auto i = static_cast<std::size_t>(category);
      device["category_peaks"][std::string(kCategoryNames[i])] = usage.category_peaks[i];
    }
    // A run can have thousands of workers, and they hold only inputs.
    if (!process.info.worker) device["category_timeline"] = TimelineToJson(usage.category_timeline, start);
  }
}

}  // namespace memtrace
