#include "reporting/render/json/cards.h"

#include <optional>
#include <utility>

#include "reporting/util/text.h"
#include "reporting/wording/ooms.h"

namespace memtrace {
namespace {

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

}  // namespace

void AddCardToJson(const DeviceUsage& device, Json& json) {
  if (device.device != format::kCpuDevice) json["foreign_peak_bytes"] = device.gauge_peak(format::Gauge::kForeign);
  if (device.pinned_peak) {
    json["pinned_peak_bytes"] = device.gauge_peak(format::Gauge::kPinned);
    json["pinned_sites"] = SitesToJson(*device.pinned_peak, /*in_full=*/false);
  }
  if (!device.cuda) return;
  json["peak_segments"] = SegmentsToJson(device.cuda->at_peak);
  json["card_memory"] = BreakdownToJson(device.cuda->breakdown);
  Json& sites = json["foreign_sites"] = Json::array();
  for (const ForeignUsage& usage : device.cuda->foreign) {
    sites.push_back({{"library", OrNull(usage.library)},
                     {"site", SiteToJson(usage.site)},
                     {"bytes", usage.bytes},
                     {"count", usage.count},
                     {"stack", StackToJson(usage.stack)}});
  }
}

void AddCardToJson(const Oom& oom, Json& json) {
  if (!oom.cuda) return;
  json["verdict"] = NameIn(kOomVerdictNames, oom.cuda->verdict);
  json["explanation"] = ExplainVerdict(*oom.cuda);
  json["advice"] = AdviseOn(oom);
  json["segments"] = SegmentsToJson(oom.cuda->map);
  json["card_memory"] = BreakdownToJson(oom.cuda->breakdown);
}

}  // namespace memtrace
