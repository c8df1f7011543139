#include "reporting/views/region_view.h"

#include <algorithm>
#include <map>
#include <nlohmann/json.hpp>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "reporting/util/text.h"
#include "reporting/views/json_report.h"

namespace memtrace {
namespace {

using Json = nlohmann::ordered_json;

constexpr std::size_t kWidestName = 60;

std::string Title(const RegionUsage& region, bool with_device) {
  return absl::StrCat(Shorten(TerminalSafe(region.name), kWidestName), with_device ? " on " + region.device : "",
                      region.spans > 1 ? " (" + FormatCount(region.spans) + " times)" : "");
}

std::string Padded(const std::string& text, std::size_t width) {
  return text + std::string(width - std::min(width, DisplayWidth(text)), ' ');
}

}  // namespace

Json SpanSitesToJson(const Holding& holding) {
  Json sites = Json::array();
  for (const SiteUsage& usage : holding.sites) {
    sites.push_back({{"site", SiteToJson(usage.site)}, {"bytes", usage.bytes}, {"count", usage.count}});
  }
  return sites;
}

Json RegionsToJson(const std::vector<RegionUsage>& regions) {
  Json list = Json::array();
  std::map<std::string, std::size_t> places;
  for (const RegionUsage& region : regions) {
    const auto [place, is_new] = places.try_emplace(region.name, list.size());
    if (is_new) list.push_back({{"name", region.name}, {"count", region.spans}, {"devices", Json::object()}});
    list[place->second]["devices"][region.device] = {{"start_bytes", region.start_bytes},
                                                     {"peak_bytes", region.peak_bytes},
                                                     {"own_peak_bytes", region.own_peak.bytes},
                                                     {"own_sites", SpanSitesToJson(region.own_peak)},
                                                     {"sites_exact", region.own_peak.sites_exact}};
  }
  return list;
}

std::string RenderRegions(const std::vector<RegionUsage>& regions, const Terminal& terminal, std::size_t rows) {
  const auto allocating = static_cast<std::size_t>(
      std::count_if(regions.begin(), regions.end(), [](const RegionUsage& r) { return r.own_peak.bytes > 0; }));
  if (allocating == 0) return "";
  const std::size_t shown = std::min(rows, allocating);
  const bool with_device = std::any_of(regions.begin(), regions.end(),
                                       [&](const RegionUsage& r) { return r.device != regions.front().device; });
  const std::string heading = "region";
  std::size_t width = heading.size();
  for (std::size_t i = 0; i < shown; ++i) width = std::max(width, DisplayWidth(Title(regions[i], with_device)));

  const std::string header =
      absl::StrFormat("  %10s  %10s  %s  largest site", "own peak", "total peak", Padded(heading, width));
  std::string text = absl::StrCat("\n", terminal.Paint(Ink::kBold, header), "\n");
  for (std::size_t i = 0; i < shown; ++i) {
    const RegionUsage& region = regions[i];
    const Site& site = region.own_peak.sites.front().site;
    const std::string row = absl::StrFormat("  %10s  %10s  %s  ", FormatBytes(region.own_peak.bytes),
                                            FormatBytes(region.peak_bytes), Padded(Title(region, with_device), width));
    absl::StrAppend(&text, row, terminal.Paint(Ink::kCyan, site.Label()));
    const std::size_t used = DisplayWidth(row) + DisplayWidth(site.Label()) + 2;
    if (!site.source.empty() && used + 12 < terminal.width) {
      absl::StrAppend(&text, "  ",
                      terminal.Paint(Ink::kDim, Shorten(TerminalSafe(site.source), terminal.width - used)));
    }
    text += "\n";
  }
  if (shown < allocating) {
    const std::string rest = Counted(static_cast<std::int64_t>(allocating - shown), "more region");
    absl::StrAppend(&text, terminal.Paint(Ink::kDim, absl::StrFormat("%26s%s", "", rest)), "\n");
  }
  return text;
}

}  // namespace memtrace
