#include "reporting/views/json_report.h"

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>

#include "reporting/views/card_view.h"
#include "reporting/views/explanation_view.h"
#include "reporting/views/region_view.h"

namespace memtrace {
namespace {

using Json = nlohmann::ordered_json;
using format::Gauge;

template <typename T>
Json OrNull(const std::optional<T>& value) {
  return value ? Json(*value) : Json();
}

Json OrNull(const std::string& text) { return text.empty() ? Json() : Json(text); }

Json IfKnown(std::int64_t bytes) { return bytes < 0 ? Json() : Json(bytes); }

Json Seconds(Nanos length) { return static_cast<double>(length / 1000) / 1e6; }  // NOLINT(bugprone-integer-division)

template <typename T, typename Convert>
Json Each(const std::vector<T>& items, Convert convert) {
  Json list = Json::array();
  for (const T& item : items) list.push_back(convert(item));
  return list;
}

void AddLocation(const Location& location, Json& json) {
  json["file"] = location.file;
  json["line"] = location.line;
  json["function"] = location.function;
  json["source"] = location.source;
  json["project_file"] = location.project_file;
  json["path"] = location.path;
  if (!location.class_name.empty()) json["class"] = location.class_name;
  if (location.native) json["native"] = true;
  json["own"] = location.own;
}

Json LocationToJson(const Location& location) {
  Json json;
  AddLocation(location, json);
  return json;
}

Json GroupToJson(const GroupUsage& group) {
  return {{"label", group.label}, {"bytes", group.bytes}, {"count", group.count}};
}

Json SiteUsageToJson(const SiteUsage& usage) {
  Json json = {{"site", SiteToJson(usage.site)}, {"bytes", usage.bytes}, {"count", usage.count}};
  if (!usage.origins.empty()) json["origins"] = Each(usage.origins, GroupToJson);
  for (const StackUsage& stack : usage.stacks) {
    Json entry = {{"bytes", stack.bytes}, {"count", stack.count}};
    entry.update(StackToJson(stack.stack));
    json["stacks"].push_back(std::move(entry));
  }
  return json;
}

Json CategoriesToJson(const CategoryBytes& categories) {
  Json json;
  for (std::size_t i = 0; i < categories.size(); ++i) json[std::string(kCategoryNames[i])] = categories[i];
  return json;
}

Json HoldingToJson(const Holding& holding) {
  Json json = {{"bytes", holding.bytes},
               {"sites", Each(holding.sites, SiteUsageToJson)},
               {"categories", CategoriesToJson(holding.categories)}};
  if (!holding.groups.empty()) json["groups"] = Each(holding.groups, GroupToJson);
  return json;
}

// What a process's device and a host's have in common. Times count from `start`.
Json DeviceToJson(const DeviceUsage& usage, Nanos start) {
  Json json = {{"peak_bytes", usage.peak.bytes},
               {"borrowed_peak_bytes", usage.gauge_peak(Gauge::kBorrowed)},
               {"reserved_peak_bytes", usage.gauge_peak(Gauge::kReserved)},
               {"allocations", usage.allocations},
               {"allocated_bytes", usage.allocated_bytes},
               {"peak_seconds", usage.peak.bytes > 0 ? Seconds(usage.peak.time - start) : Json()},
               {"peak_step", OrNull(usage.peak.step)},
               {"peak_phase", OrNull(usage.peak.phase)},
               {"peak_sites", Each(usage.peak.sites, SiteUsageToJson)},
               {"peak_sites_exact", usage.peak.sites_exact},
               {"categories", CategoriesToJson(usage.peak.categories)}};
  AddCategoryDetail(usage.peak, json);
  if (!usage.peak.groups.empty()) json["peak_groups"] = Each(usage.peak.groups, GroupToJson);
  if (usage.device != format::kCpuDevice) {
    json["uuid"] = OrNull(usage.uuid);
    json["card"] = OrNull(usage.card);
    json["capacity_bytes"] = IfKnown(usage.capacity);
  }
  AddCardToJson(usage, json);
  return json;
}

Json HostDevicesToJson(const std::vector<DeviceUsage>& devices, const Report& report, bool with_sites) {
  Json json = Json::object();
  for (const DeviceUsage& usage : devices) {
    Json& device = json[usage.name] = DeviceToJson(usage, report.StartOf(usage.host));
    device["host"] = usage.host;
    device["peak_exact"] = usage.peak_caveat.empty();
    device["peak_caveat"] = OrNull(usage.peak_caveat);
    if (!with_sites) device.erase("peak_sites");
  }
  return json;
}

Json ProcessToJson(const ProcessReport& process) {
  constexpr std::array kEndings = {"exited", "exec", "running", "died"};
  const ProcessInfo& info = process.info;
  Json json = {{"pid", info.pid},
               {"host", info.host},
               {"rank", OrNull(info.rank)},
               {"role", info.worker ? "worker" : "main"},
               {"exit_status", OrNull(process.exit_status)},
               {"ending", kEndings[static_cast<std::size_t>(process.ending)]},
               {"parent_pid", info.parent_pid},
               {"local_rank", OrNull(info.local_rank)},
               {"world_size", OrNull(info.world_size)},
               {"restart", info.restart},
               {"command", info.command},
               {"folder", info.folder},
               {"python", OrNull(info.python)},
               {"torch", OrNull(info.torch)},
               {"facts", process.facts},
               {"seconds", Seconds(process.end_time - info.start_time)},
               {"events", process.events},
               {"dropped_events", process.dropped_events},
               {"steps", process.steps},
               {"rss_peak_bytes", process.rss_peak_bytes},
               {"devices", Json::object()}};
  for (const DeviceUsage& usage : process.devices) {
    Json& device = json["devices"][usage.name] = DeviceToJson(usage, info.start_time);
    device["gated_peak_bytes"] = usage.gated_peak.bytes;
    device["gated_allocations"] = usage.gated_allocations;
    // Most processes receive no shared memory, and the same list twice would double the report.
    if (usage.gated_peak.tick != usage.peak.tick || usage.gated_peak.bytes != usage.peak.bytes) {
      device["gated_peak_step"] = OrNull(usage.gated_peak.step);
      device["gated_peak_phase"] = OrNull(usage.gated_peak.phase);
      device["gated_peak_sites"] = Each(usage.gated_peak.sites, SiteUsageToJson);
      device["gated_peak_sites_exact"] = usage.gated_peak.sites_exact;
    }
    if (usage.at_end) device["at_end"] = HoldingToJson(*usage.at_end);
  }
  AddStepsAndMemory(process, json);
  if (process.last_stack) json["last_stack"] = StackToJson(*process.last_stack);
  if (!process.regions.empty()) json["regions"] = RegionsToJson(process.regions);
  return json;
}

Json OomToJson(const Oom& oom, const Report& report, std::size_t process) {
  const ProcessInfo& info = report.processes[process].info;
  Json json = {{"device", oom.device},
               {"requested_bytes", oom.requested_bytes},
               {"live_bytes", oom.live_bytes},
               {"site", SiteToJson(oom.site)},
               {"process", process},
               {"pid", info.pid},
               {"rank", OrNull(info.rank)},
               {"seconds", Seconds(oom.time - info.start_time)},
               {"cause", oom.cause == format::OomCause::kLimit ? "limit" : "allocator"},
               {"repeats", oom.repeats},
               {"reserved_bytes", IfKnown(oom.reserved_bytes)},
               {"device_free_bytes", IfKnown(oom.device_free_bytes)},
               {"stack", StackToJson(oom.stack)},
               {"live", oom.live ? HoldingToJson(*oom.live) : Json()}};
  AddCardToJson(oom, json);
  return json;
}

Json FindingToJson(const Finding& finding) {
  Json json = {{"kind", finding.kind}};
  if (!finding.device.empty()) json["device"] = finding.device;
  if (finding.bytes_per_step) json["bytes_per_step"] = *finding.bytes_per_step;
  json["site"] = finding.site ? SiteToJson(*finding.site) : Json();
  json["message"] = finding.message;
  if (!finding.cause.empty()) json["cause"] = finding.cause;
  if (finding.extended_at) json["extended_at"] = SiteToJson(*finding.extended_at);
  for (const auto& [key, figure] : finding.figures) json[key] = figure;
  json["processes"] = finding.processes;
  return json;
}

}  // namespace

Json StackToJson(const Stack& stack) {
  return {{"frames", Each(stack.frames, LocationToJson)}, {"native_is_earlier", stack.native_is_earlier}};
}

Json SiteToJson(const Site& site) {
  Json json = {{"id", site.id}};
  AddLocation(site, json);
  json["via"] = site.via ? LocationToJson(*site.via) : Json();
  return json;
}

Json ReportToJson(const Report& report) {
  Json json = {{"format", kReportFormat},     {"version", kReportVersion},   {"run", report.run},
               {"complete", report.complete}, {"problems", report.problems}, {"notes", report.notes},
               {"steps", report.steps}};
  json["devices"] = HostDevicesToJson(report.devices, report, /*with_sites=*/true);
  json["hosts"] = Each(report.hosts, [&](const HostReport& host) -> Json {
    return {{"host", host.name},
            {"retired_workers", host.retired_workers},
            {"devices", HostDevicesToJson(host.devices, report, /*with_sites=*/false)}};
  });
  json["processes"] = Each(report.processes, ProcessToJson);
  json["ooms"] = Json::array();
  for (std::size_t process = 0; process < report.processes.size(); ++process) {
    for (const Oom& oom : report.processes[process].ooms) json["ooms"].push_back(OomToJson(oom, report, process));
  }
  json["findings"] = Each(report.findings, FindingToJson);
  json["regions"] = RegionsToJson(report.regions);
  return json;
}

std::string DumpJson(const Json& json) {
  const std::string spread = json.dump(2, ' ', false, Json::error_handler_t::replace);
  // A series of numbers goes on one line. Only an array's element can start a line with a digit or a sign.
  std::string text;
  bool in_series = false;
  for (std::string_view rest = spread; !rest.empty();) {
    const std::string_view line = rest.substr(0, rest.find('\n'));
    rest.remove_prefix(std::min(rest.size(), line.size() + 1));
    const std::string_view value = line.substr(line.find_first_not_of(' '));
    const bool number = value[0] == '-' || (value[0] >= '0' && value[0] <= '9');
    const bool joins = (number && !text.empty()) || (in_series && value[0] == ']');
    if (joins) text.pop_back();
    text.append(joins && number && in_series ? " " : "").append(joins ? value : line) += '\n';
    in_series = number;
  }
  return text;
}

std::string RenderJson(const Report& report) { return DumpJson(ReportToJson(report)); }

}  // namespace memtrace
