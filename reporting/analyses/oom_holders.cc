#include <algorithm>
#include <cstddef>

#include "reporting/analyses/analyses.h"
#include "reporting/facts/holders.h"

namespace memtrace {

void NameOomHolders(ProcessFacts& facts, ProcessReport& process) {
  constexpr std::size_t kMostHolders = 20;
  for (Oom& oom : process.ooms) {
    const auto follows = [&oom](const Look& look) {
      // A time that was read from a preamble is rounded to the microsecond.
      return look.IsFor(format::LookReason::kOom) && look.time + 1000 >= oom.time;
    };
    const auto look = std::ranges::find_if(facts.state.looks, follows);
    const auto device = std::ranges::find(process.devices, oom.device, &DeviceUsage::name);
    if (look == facts.state.looks.end() || device == process.devices.end()) continue;
    // Looks are rationed, so the next may be that of a later failure.
    const auto comes_between = [&](const Oom& other) { return oom.time < other.time && other.time <= look->time; };
    if (std::ranges::any_of(process.ooms, comes_between)) continue;
    oom.holders = HoldersOf(*look, facts.sites, device->device);
    oom.holders.resize(std::min(oom.holders.size(), kMostHolders));
    if (look->outcome == format::LookOutcome::kCutShort) oom.holder_search = HolderSearch::kCutShort;
  }
}

}  // namespace memtrace
