#include "reporting/read/liveness.h"

#include <sys/stat.h>
#include <unistd.h>

#include <cstddef>
#include <optional>
#include <set>
#include <string>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "reporting/util/files.h"

namespace memtrace {
namespace {

std::string ReadProc(const std::string& path) {
  return std::string(absl::StripAsciiWhitespace(ReadWholeFile(path).value_or("")));
}

struct ProcessStat {
  std::int64_t parent = 0;
  std::int64_t start_ticks = 0;
};

// Absent if the process has ended, even if its parent has not yet collected it.
std::optional<ProcessStat> StatOf(std::int64_t pid) {
  // The fields after the program's name, which may hold anything.
  const std::string stat = ReadProc(absl::StrCat("/proc/", pid, "/stat"));
  const std::vector<std::string> fields = absl::StrSplit(stat.substr(stat.rfind(')') + 1), ' ', absl::SkipEmpty());
  constexpr std::size_t kStartTimeField = 19;
  ProcessStat found;
  const bool alive = fields.size() > kStartTimeField && fields[0] != "Z" && fields[0] != "X" &&
                     absl::SimpleAtoi(fields[1], &found.parent) &&
                     absl::SimpleAtoi(fields[kStartTimeField], &found.start_ticks);
  return alive ? std::optional(found) : std::nullopt;
}

bool IsOfThisBoot(const ProcessInfo& info) {
  static const std::string boot = ReadProc("/proc/sys/kernel/random/boot_id");
  return !boot.empty() && info.boot == boot;
}

}  // namespace

bool LocalProcess::alive() const {
  const std::optional<ProcessStat> stat = StatOf(pid);
  return stat && stat->start_ticks == start_ticks;
}

bool IsLocal(const ProcessInfo& info) {
  struct stat own {};
  return IsOfThisBoot(info) && (info.pid_namespace == 0 || stat("/proc/self/ns/pid", &own) != 0 ||
                                static_cast<std::int64_t>(own.st_ino) == info.pid_namespace);
}

bool IsRunning(const ProcessInfo& info) {
  return IsOfThisBoot(info) && LocalProcess{info.pid, info.start_ticks}.alive();
}

std::vector<LocalProcess> LaunchersOf(const ProcessInfo& info) {
  std::set<std::int64_t> seen;
  for (std::int64_t pid = getpid(); pid > 0 && seen.insert(pid).second;)
    pid = StatOf(pid).value_or(ProcessStat()).parent;
  std::vector<LocalProcess> launchers;
  for (std::int64_t pid = info.parent_pid; IsLocal(info) && seen.insert(pid).second;) {
    const std::optional<ProcessStat> stat = StatOf(pid);
    if (!stat || stat->start_ticks > info.start_ticks ||
        !absl::StrContains(ReadProc(absl::StrCat("/proc/", pid, "/maps")), "/libmemtrace.so"))
      break;
    launchers.push_back({pid, stat->start_ticks});
    pid = stat->parent;
  }
  return launchers;
}

}  // namespace memtrace
