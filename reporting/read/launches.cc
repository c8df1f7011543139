#include "reporting/read/launches.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <map>
#include <optional>
#include <set>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "format/trace_format.h"
#include "reporting/read/row_reader.h"
#include "reporting/util/text.h"

namespace memtrace {
namespace {

using LaunchKey = std::pair<std::string, std::string>;  // host and launch

// Times are wall-clock here, as a job may be requeued on other hosts.
struct Launch {
  std::vector<const ProcessTrace*> mains;
  Nanos start = 0;
  std::optional<Nanos> end;
};

Nanos EndOf(const ProcessTrace& process) {
  constexpr Nanos kLongest = Nanos{1} << 60;
  if (process.running) return std::numeric_limits<Nanos>::max();
  Nanos length = std::clamp<Nanos>(process.files.back().time - process.info.start_time, 0, kLongest);
  if (const auto reader = RowReader::Open(process.files.back().path); reader.ok()) {
    for (RawRow row; (*reader)->Next(row);) {
      const format::RowLayout* layout = row.has_type() ? format::FindRow(row.numbers[0]) : nullptr;
      if (layout == nullptr || !layout->has_dt || !row.Fits(*layout)) continue;
      length = std::min(length + std::clamp<Nanos>(row.numbers[1], 0, kLongest), kLongest);
    }
  }
  return process.info.start_unix + length;
}

Nanos EndOf(Launch& launch) {
  if (!launch.end) {
    launch.end = launch.start;
    for (const ProcessTrace* process : launch.mains) launch.end = std::max(*launch.end, EndOf(*process));
  }
  return *launch.end;
}

bool RunsAgain(const Launch& newer, const Launch& older) {
  for (const ProcessTrace* a : newer.mains) {
    for (const ProcessTrace* b : older.mains) {
      const bool same_host = a->info.host == b->info.host;
      if (same_host && a->info.run != b->info.run) return true;
      if (a->info.rank == b->info.rank && (same_host || a->info.rank) && a->info.command == b->info.command)
        return true;
    }
  }
  return false;
}

}  // namespace

void DropSupersededLaunches(const std::string& folder, Run& run) {
  std::map<LaunchKey, Launch> launches;
  for (const ProcessTrace& process : run.processes) {
    if (process.info.worker) continue;
    Launch& launch = launches[{process.info.host, process.info.launch}];
    launch.start = launch.mains.empty() ? process.info.start_unix : std::min(launch.start, process.info.start_unix);
    launch.mains.push_back(&process);
  }
  std::set<LaunchKey> superseded;
  for (auto& [key, older] : launches) {
    for (const auto& [other_key, newer] : launches) {
      if (newer.start > older.start && RunsAgain(newer, older) && EndOf(older) < newer.start) {
        superseded.insert(key);
        break;
      }
    }
  }
  if (superseded.empty()) return;
  const std::size_t dropped = std::erase_if(run.processes, [&](const ProcessTrace& process) {
    return superseded.contains({process.info.host, process.info.launch});
  });
  run.notices.push_back(
      absl::StrCat(folder, " also holds an earlier run (", superseded.rbegin()->second, "); left out ",
                   Counted(static_cast<std::int64_t>(dropped), "process", "processes"), " that a later run replaced"));
}

}  // namespace memtrace
