#include "reporting/model/report.h"

#include <algorithm>

#include "absl/strings/str_cat.h"

namespace memtrace {

std::string ProcessReport::Label() const {
  if (info.worker) return absl::StrCat("worker ", info.pid);
  if (!info.rank) return absl::StrCat("process ", info.pid);
  return absl::StrCat("rank ", *info.rank, info.restart > 0 ? absl::StrCat(" (restart ", info.restart, ")") : "");
}

const DeviceUsage* ProcessReport::FindDevice(int device) const {
  const auto found = std::find_if(devices.begin(), devices.end(), [&](const auto& d) { return d.device == device; });
  return found == devices.end() ? nullptr : &*found;
}

DeviceUsage* ProcessReport::FindDevice(int device) {
  const auto found = std::find_if(devices.begin(), devices.end(), [&](const auto& d) { return d.device == device; });
  return found == devices.end() ? nullptr : &*found;
}

Nanos Report::StartOf(const std::string& host) const {
  const auto found = std::find_if(hosts.begin(), hosts.end(), [&](const HostReport& h) { return h.name == host; });
  return found == hosts.end() ? 0 : found->start_time;
}

}  // namespace memtrace
