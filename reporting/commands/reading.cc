#include "reporting/commands/reading.h"

#include <filesystem>

#include "reporting/util/status.h"
#include "reporting/util/terminal.h"

namespace memtrace {

std::vector<Flag> WithOwnCodeFlags(std::vector<Flag> flags) {
  flags.push_back({"own", "PACKAGE", "Count an installed package, or a path, as your own code. Can be repeated."});
  flags.push_back({"not-own", "PATH", "Count a file or folder of the project as a library. Can be repeated."});
  return flags;
}

std::string GroupingNames() {
  std::string names;
  for (const Grouping& grouping : Groupings()) names.append(names.empty() ? "" : ", ").append(grouping.name);
  return names;
}

absl::StatusOr<ReportOptions> ReportOptionsFrom(const Arguments& arguments) {
  ReportOptions options;
  options.own_code = {arguments.Values("own"), arguments.Values("not-own")};
  options.stacks = arguments.Has("stacks");
  if (const std::optional<std::string> name = arguments.Value("group-by")) {
    for (const Grouping& grouping : Groupings()) {
      if (grouping.name == *name) options.group_by = &grouping;
    }
    if (options.group_by == nullptr) {
      return absl::InvalidArgumentError("--group-by takes one of " + GroupingNames() + ", not '" + *name + "'");
    }
  }
  return options;
}

absl::StatusOr<Run> OpenRunAloud(const std::vector<std::string>& paths) {
  MEMTRACE_ASSIGN_OR_RETURN(Run run, OpenRun(paths));
  for (const std::string& notice : run.notices) PrintNotice(notice);
  return run;
}

absl::Status RefuseToOverwriteTrace(const std::string& path, const Run& run) {
  std::error_code error;
  if (!std::filesystem::is_regular_file(path, error)) return absl::OkStatus();
  for (const ProcessTrace& process : run.processes) {
    for (const TraceFileEntry& file : process.files) {
      if (std::filesystem::equivalent(path, file.path, error)) {
        return absl::InvalidArgumentError(path + ": is a trace of this run; name another file to write");
      }
    }
  }
  return absl::OkStatus();
}

}  // namespace memtrace
