#include "reporting/render/text/cards.h"

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <span>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "reporting/render/text/tables.h"
#include "reporting/util/text.h"
#include "reporting/wording/ooms.h"

namespace memtrace {
namespace {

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
  return RenderSiteAfter(absl::StrFormat("  %10s  %s  ", FormatBytes(bytes), TerminalSafe(what)), site, terminal);
}

template <typename T>
std::span<const T> First(const std::vector<T>& items, std::size_t rows) {
  return {items.data(), std::min(rows, items.size())};
}

}  // namespace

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
  std::string text = Paragraph(ExplainVerdict(card), terminal);
  const bool capped_in_pieces =
      card.verdict == format::OomDiagnosis::kCapped && card.figures.cached() >= card.figures.requested;
  if (card.map && (card.verdict == format::OomDiagnosis::kFragmented || capped_in_pieces)) {
    for (const PinningSite& site : First(card.map->pinning, rows)) {
      const std::string what =
          absl::StrCat("free around ", Counted(site.count, "block"), " (", FormatBytes(site.bytes), ") of");
      text += SiteRow(site.pinned_free_bytes, what, site.site, terminal);
    }
  }
  if (card.breakdown) text += Paragraph("In use: " + Sum(*card.breakdown), terminal);
  return text + Paragraph(AdviseOn(oom), terminal);
}

}  // namespace memtrace
