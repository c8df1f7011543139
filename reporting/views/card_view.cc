#include "reporting/views/card_view.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <span>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "reporting/util/text.h"
#include "reporting/views/json_report.h"
#include "reporting/views/text_tables.h"

namespace memtrace {
namespace {

using Json = nlohmann::ordered_json;

Json SegmentsToJson(const std::optional<SegmentMap>& map) {
  if (!map) return nullptr;
  Json pinning = Json::array();
  for (const PinningSite& site : map->pinning) {
    pinning.push_back({{"site", SiteToJson(site.site)},
                       {"bytes", site.bytes},
                       {"count", site.count},
                       {"pinned_free_bytes", site.pinned_free_bytes}});
  }
  return {{"count", map->segments.size()},
          {"reserved_bytes", map->reserved_bytes},
          {"free_bytes", map->free_bytes},
          {"largest_free_bytes", map->largest_free_bytes},
          {"pinning_sites", std::move(pinning)}};
}

Json BreakdownToJson(const std::optional<CardBreakdown>& parts) {
  if (!parts) return nullptr;
  return {{"used_bytes", parts->used},
          {"tensor_bytes", parts->tensors},
          {"cached_bytes", parts->cached},
          {"foreign_bytes", parts->foreign},
          {"unexplained_bytes", parts->unexplained}};
}

std::string Paragraph(const std::string& text, const Terminal& terminal) {
  return RenderParagraph("  ", Ink::kPlain, text, terminal);
}

std::string Sum(const CardBreakdown& parts) {
  return absl::StrCat(
      FormatBytes(parts.used), " = ", FormatBytes(parts.tensors), " tensors + ", FormatBytes(parts.cached),
      " cached + ", FormatBytes(parts.foreign), " other libraries", parts.unexplained < 0 ? " - " : " + ",
      FormatBytes(std::abs(parts.unexplained)),
      parts.unexplained < 0 ? " not on the card, or counted twice" : " unexplained (context, other processes)");
}

std::string SiteRow(std::int64_t bytes, const std::string& what, const Site& site, const Terminal& terminal) {
  const std::string start = absl::StrFormat("  %10s  %s  ", FormatBytes(bytes), TerminalSafe(what));
  std::string row = start + terminal.Paint(Ink::kCyan, site.Label());
  const std::size_t used = DisplayWidth(start) + DisplayWidth(site.Label()) + 2;
  if (!site.source.empty() && used + 12 < terminal.width) {
    absl::StrAppend(&row, "  ", terminal.Paint(Ink::kDim, Shorten(TerminalSafe(site.source), terminal.width - used)));
  }
  return row + "\n";
}

template <typename T>
std::span<const T> First(const std::vector<T>& items, std::size_t rows) {
  return {items.data(), std::min(rows, items.size())};
}

}  // namespace

void AddCardToJson(const DeviceUsage& device, Json& json) {
  if (device.device != format::kCpuDevice) json["foreign_peak_bytes"] = device.gauge_peak(format::Gauge::kForeign);
  if (device.pinned_peak) {
    json["pinned_peak_bytes"] = device.gauge_peak(format::Gauge::kPinned);
    Json& sites = json["pinned_sites"] = Json::array();
    for (const SiteUsage& usage : device.pinned_peak->sites) {
      sites.push_back({{"site", SiteToJson(usage.site)}, {"bytes", usage.bytes}, {"count", usage.count}});
    }
  }
  if (!device.cuda) return;
  json["peak_segments"] = SegmentsToJson(device.cuda->at_peak);
  json["card_memory"] = BreakdownToJson(device.cuda->breakdown);
  Json& sites = json["foreign_sites"] = Json::array();
  for (const ForeignUsage& usage : device.cuda->foreign) {
    sites.push_back({{"library", usage.library.empty() ? Json() : Json(usage.library)},
                     {"site", SiteToJson(usage.site)},
                     {"bytes", usage.bytes},
                     {"count", usage.count},
                     {"stack", StackToJson(usage.stack)}});
  }
}

void AddCardToJson(const Oom& oom, Json& json) {
  if (!oom.cuda) return;
  json["verdict"] = VerdictName(oom.cuda->verdict);
  json["explanation"] = oom.cuda->explanation;
  json["advice"] = oom.cuda->advice;
  json["segments"] = SegmentsToJson(oom.cuda->map);
  json["card_memory"] = BreakdownToJson(oom.cuda->breakdown);
}

std::string RenderCard(const DeviceUsage& device, const Terminal& terminal, std::size_t rows) {
  std::string text;
  if (device.pinned_peak) {
    text += Paragraph("Pinned host memory, counted apart, at its own peak:", terminal);
    for (const SiteUsage& usage : First(device.pinned_peak->sites, rows)) {
      text += SiteRow(usage.bytes, Counted(usage.count, "block"), usage.site, terminal);
    }
  }
  if (!device.cuda) return text;
  if (device.cuda->breakdown) text += Paragraph("nvidia-smi at its highest: " + Sum(*device.cuda->breakdown), terminal);
  if (!device.cuda->foreign.empty()) text += Paragraph("Other libraries, at their own peak:", terminal);
  for (const ForeignUsage& usage : First(device.cuda->foreign, rows)) {
    text += SiteRow(usage.bytes, usage.library.empty() ? "another library" : usage.library, usage.site, terminal);
  }
  return text;
}

std::string RenderCard(const Oom& oom, const Terminal& terminal, std::size_t rows) {
  if (!oom.cuda) return "";
  const CardOom& card = *oom.cuda;
  std::string text = Paragraph(card.explanation, terminal);
  const bool capped_in_pieces =
      card.verdict == format::Verdict::kCapped && card.figures.cached() >= card.figures.requested;
  if (card.map && (card.verdict == format::Verdict::kFragmented || capped_in_pieces)) {
    for (const PinningSite& site : First(card.map->pinning, rows)) {
      const std::string what =
          absl::StrCat("pinned by ", Counted(site.count, "block"), " (", FormatBytes(site.bytes), ") of");
      text += SiteRow(site.pinned_free_bytes, what, site.site, terminal);
    }
  }
  if (card.breakdown) text += Paragraph("In use: " + Sum(*card.breakdown), terminal);
  return text + Paragraph(card.advice, terminal);
}

}  // namespace memtrace
