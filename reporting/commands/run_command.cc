// `memtrace run`.
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <ctime>
#include <filesystem>
#include <optional>
#include <string>
#include <system_error>
#include <vector>

#include "absl/strings/str_cat.h"
#include "format/settings.h"
#include "reporting/analyses/build_report.h"
#include "reporting/commands/command.h"
#include "reporting/launch/child_process.h"
#include "reporting/launch/preload.h"
#include "reporting/read/trace_header.h"
#include "reporting/render/text/report.h"
#include "reporting/util/files.h"
#include "reporting/util/status.h"
#include "reporting/util/terminal.h"
#include "reporting/util/text.h"

namespace memtrace {
namespace {

// As with the variables, a bad value is no reason not to run the program. Gives the settings that are then in force.
format::Settings ApplySettings(const Arguments& arguments) {
  format::Settings settings;
  for (const format::Setting& setting : format::kSettings) {
    if (const std::optional<std::string> given = arguments.Value(setting.flag)) {
      const std::string value = *setting.value_name == '\0' ? "1" : *given;
      if (format::Settings trial; setting.parse(value, trial)) {
        setenv(setting.variable, value.c_str(), 1);
      } else {
        PrintNotice(absl::StrCat("ignoring --", setting.flag, " '", value, "': ", setting.variable, " accepts ",
                                 setting.accepts));
      }
    }
    if (const char* value = std::getenv(setting.variable)) setting.parse(value, settings);
  }
  return settings;
}

// Containers started in the same second all have pid 1, so a name that is taken gets a number.
std::string NameLaunch(std::time_t now, const std::filesystem::path& out) {
  std::tm utc{};
  std::array<char, 32> stamp{};
  static_cast<void>(std::strftime(stamp.data(), stamp.size(), "%Y%m%d-%H%M%S", gmtime_r(&now, &utc)));
  const std::string stem = absl::StrCat(stamp.data(), "-", getpid());
  std::string name = stem;
  std::error_code error;
  for (int attempt = 2; std::filesystem::exists(out / name, error); ++attempt) name = absl::StrCat(stem, "-", attempt);
  return name;
}

// Only where an older run could be read in this one's place.
void MarkUntraced(const std::filesystem::path& out, const std::string& launch) {
  std::error_code error;
  if (std::filesystem::is_empty(out, error) || error || !std::filesystem::create_directory(out / launch, error)) return;
  WriteFileAtomically(out / launch / kUntracedFile,
                      absl::StrCat(R"({"format": ")", kUntracedFormat, R"(", "version": 1})", "\n"))
      .IgnoreError();
}

absl::Status ReportOnLaunch(const std::string& out, const std::string& launch, std::time_t began, bool quiet) {
  // A file server's clock may be some way off.
  constexpr std::time_t kClockSkew = 3600;
  absl::StatusOr<Run> run = OpenLaunch(out, launch, (began - kClockSkew) * Nanos{1'000'000'000});
  if (!run.ok()) {
    MarkUntraced(out, launch);
    return absl::NotFoundError(
        absl::StrCat("nothing was traced: the command allocated no PyTorch tensor, dropped LD_PRELOAD, or "
                     "could not write to ",
                     out, "; try `memtrace doctor`"));
  }
  MEMTRACE_ASSIGN_OR_RETURN(const Report report, BuildReport(*run));
  const bool any_oom = std::any_of(report.processes.begin(), report.processes.end(),
                                   [](const ProcessReport& process) { return !process.ooms.empty(); });
  if (quiet && report.complete && !any_oom) return absl::OkStatus();
  return PrintResult("\n" + RenderText(report, TextOptions::For(stdout)));
}

absl::StatusOr<int> RunTraced(const Arguments& arguments) {
  if (arguments.operands.empty()) {
    return absl::InvalidArgumentError("run needs a command, as in `memtrace run -- python train.py`");
  }
  MEMTRACE_ASSIGN_OR_RETURN(const std::string library, PreloadableLibrary());
  const format::Settings settings = ApplySettings(arguments);
  setenv("LD_PRELOAD", PreloadWith(library).c_str(), 1);
  // Absolute, as a wrapper script may change folder before Python starts.
  std::error_code error;

  const std::string out = std::filesystem::absolute(settings.out, error);
  setenv("MEMTRACE_OUT", out.c_str(), 1);
  const std::time_t began = std::time(nullptr);
  const std::string launch = NameLaunch(began, out);
  setenv("MEMTRACE_LAUNCH", launch.c_str(), 1);

  MEMTRACE_ASSIGN_OR_RETURN(const ChildEnding ending, RunChild(arguments.operands));
  if (!ending.started) {
    MarkUntraced(out, launch);
    return ending.status;
  }
  // Whatever becomes of the report, the status is the command's.
  static_cast<void>(std::signal(SIGPIPE, SIG_IGN));
  if (ending.signal != 0) {
    PrintNotice(absl::StrCat("the command was ended by signal ", ending.signal, " (", strsignal(ending.signal), ")",
                             ending.signal == SIGKILL ? ", which is what the kernel sends when memory runs out" : ""));
  }
  if (const absl::Status reported = ReportOnLaunch(out, launch, began, settings.quiet); !reported.ok()) {
    PrintNotice(std::string(reported.message()));
  }
  return ending.status;
}

}  // namespace

Command RunCommand() {
  std::vector<Flag> flags;
  for (const format::Setting& setting : format::kSettings) {
    flags.push_back({setting.flag, setting.value_name, absl::StrCat(setting.help, " Sets ", setting.variable, ".")});
  }
  return {
      .name = "run",
      .summary = "Trace a command, then print its report.",
      .usage = "[OPTIONS] -- COMMAND...",
      .description =
          "Runs COMMAND with libmemtrace.so preloaded, then prints the report. Every process of it that allocates a "
          "tensor is traced. Signals are passed on, and the exit status is the command's.",
      .flags = flags,
      .examples = {"memtrace run -- python train.py",
                   "memtrace run --limit 2GiB --native always -- python train.py --epochs 1",
                   "memtrace run --out /scratch/traces -- torchrun --nproc-per-node 4 train.py"},
      .run = RunTraced,
      .operands_end_flags = true};
}

}  // namespace memtrace
