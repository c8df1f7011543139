// `memtrace run`.
#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <ctime>
#include <filesystem>
#include <optional>
#include <string>
#include <system_error>
#include <utility>
#include <vector>

#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "format/settings.h"
#include "reporting/analyses/build_report.h"
#include "reporting/commands/command.h"
#include "reporting/commands/dry_launch.h"
#include "reporting/fit/card_profiles.h"
#include "reporting/launch/child_process.h"
#include "reporting/launch/early_warning.h"
#include "reporting/launch/preload.h"
#include "reporting/read/trace_header.h"
#include "reporting/render/text/report.h"
#include "reporting/util/files.h"
#include "reporting/util/redaction.h"
#include "reporting/util/status.h"
#include "reporting/util/terminal.h"
#include "reporting/util/text.h"
#include "reporting/wording/dry_run.h"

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
  if (std::filesystem::is_empty(out, error) || error) return;
  if (!std::filesystem::create_directory(out / launch, error)) {
    const int marker =
        open(UnwrittenMarker(out).c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC, 0600);
    if (marker >= 0) close(marker);
    return;
  }
  WriteFileAtomically(out / launch / kUntracedFile,
                      absl::StrCat(R"({"format": ")", kUntracedFormat, R"(", "version": 1})", "\n"))
      .IgnoreError();
}

std::string ForTheShell(const std::string& word) {
  const auto is_plain = [](unsigned char c) { return std::isalnum(c) != 0 || std::strchr("+,-./:=@_", c) != nullptr; };
  if (!word.empty() && std::ranges::all_of(word, is_plain)) return word;
  // A line break, as in a program after `python -c`, cannot be printed as it is.
  if (TerminalSafe(word) != word) return "$'" + absl::CEscape(word) + "'";
  return "'" + absl::StrReplaceAll(word, {{"'", "'\\''"}}) + "'";
}

// The cards that the job must be able to name.
std::int64_t CardsOfJob(const Report& report) {
  std::int64_t cards = 1;
  for (const ProcessReport& process : report.processes) {
    cards = std::max(cards, process.info.world_size.value_or(1));
    for (const DeviceUsage& device : process.devices) cards = std::max<std::int64_t>(cards, device.device + 1);
  }
  return cards;
}

// After a real card ran out of memory, unless the program coped.
void SuggestFit(const Report& report, const std::vector<std::string>& command) {
  const absl::StatusOr<std::vector<CardProfile>> known = KnownCards();
  if (report.dry_run || !known.ok()) return;
  for (const OomPlace& place : OomPlaces(report)) {
    const Oom& oom = *place.oom;
    const std::vector<DeviceUsage>& devices = report.processes[place.process].devices;
    const auto device = std::ranges::find(devices, oom.device, &DeviceUsage::name);
    if (oom.recovered || !oom.cuda || device == devices.end() || device->capacity <= 0) continue;
    // It may have been given for this one command.
    const AllocatorSettings& settings = oom.cuda->settings;
    std::string line = Variable(settings.variable.c_str()).empty()
                           ? ""
                           : absl::StrCat(settings.variable, "=", ForTheShell(settings.value), " ");
    const std::int64_t cards = CardsOfJob(report);
    absl::StrAppend(&line, "memtrace fit --card ", cards > 1 ? absl::StrCat(cards, "x") : "",
                    NameOfRealCard(device->card, device->capacity, *known), " --");
    const std::vector<std::string> shown = WithoutSecrets(command);
    for (const std::string& word : shown) line += " " + ForTheShell(absl::StrReplaceAll(word, {{"{}", "{{}}"}}));
    PrintNotice(absl::StrCat("this command looks for a change that makes the job fit on this card, and needs no GPU",
                             shown != command ? " (put your secrets back in place of ***)" : "", ":"));
    static_cast<void>(std::fputs(LogSafe("  " + line + "\n").c_str(), stderr));
    return;
  }
}

// Of a folder that a launch writes to. A file server's clock may be some way off.
Nanos EarliestChange(std::time_t began) {
  constexpr std::time_t kClockSkew = 3600;
  return (began - kClockSkew) * Nanos{1'000'000'000};
}

// FailedPrecondition if a dry run had to end the job.
absl::Status ReportOnLaunch(const std::string& out, const std::string& launch, std::time_t began, bool quiet,
                            const std::vector<std::string>& command, int status) {
  absl::StatusOr<Run> run = OpenLaunch(out, launch, EarliestChange(began));
  if (!run.ok()) {
    MarkUntraced(out, launch);
    return absl::NotFoundError(
        absl::StrCat("nothing was traced: the command allocated no PyTorch tensor, dropped LD_PRELOAD, or "
                     "could not write to ",
                     out, "; try `memtrace doctor`"));
  }
  for (const std::string& folder : status != 0 ? run->paths : std::vector<std::string>()) {
    const std::string record = absl::StrCat(R"({"format": ")", kFailedCommandFormat, R"(", "version": 1, "launch": ")",
                                            launch, R"(", "status": )", status, "}\n");
    if (const absl::Status written = WriteFileAtomically(absl::StrCat(folder, "/", launch, ".failed.json"), record);
        !written.ok())
      PrintNotice(std::string(written.message()));
  }
  MEMTRACE_ASSIGN_OR_RETURN(const Report report, BuildReport(*run));
  if (report.dry_run && report.dry_run->refusal)
    return absl::FailedPreconditionError(Sentence(*report.dry_run->refusal));
  const bool any_oom = std::any_of(report.processes.begin(), report.processes.end(),
                                   [](const ProcessReport& process) { return !process.ooms.empty(); });
  if (quiet && report.complete && !any_oom) return absl::OkStatus();
  MEMTRACE_RETURN_IF_ERROR(PrintResult("\n" + RenderText(report, TextOptions::For(stdout))));
  SuggestFit(report, command);
  return absl::OkStatus();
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
  ChildEnding ending;
  if (arguments.Has("dry-run")) {
    MEMTRACE_ASSIGN_OR_RETURN(ending, LaunchDry(arguments, {out, launch, !settings.run.empty(), settings.quiet}));
  } else if (arguments.Has("steps") || arguments.Has("keep") || arguments.Has("network") || arguments.Has("set") ||
             arguments.Has("real-weights")) {
    return absl::InvalidArgumentError("--real-weights, --steps, --set, --keep and --network need --dry-run CARD");
  } else {
    std::optional<EarlyWarning> warning;
    if (!arguments.Has("no-warning")) warning.emplace(out, launch, EarliestChange(began));
    ending = ChildProcess::Run(arguments.operands, {});
  }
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
  if (absl::Status reported = ReportOnLaunch(out, launch, began, settings.quiet, arguments.operands, ending.status);
      !reported.ok()) {
    if (absl::IsFailedPrecondition(reported)) return reported;
    PrintNotice(std::string(reported.message()));
  }
  return ending.status;
}

}  // namespace

Command RunCommand() {
  std::vector<Flag> flags;
  for (const format::Setting& setting : format::kSettings) {
    const char* value = *setting.value_name == 0 ? "=1" : "";
    flags.push_back(
        {setting.flag, setting.value_name, absl::StrCat(setting.help, " Sets ", setting.variable, value, ".")});
  }
  flags.push_back({"no-warning", "", "Do not follow the job to warn when a leak is going to exhaust a device."});
  flags.push_back({"dry-run", "CARD", "Run on a pretend card, without a GPU. `memtrace fit --cards` lists them."});
  flags.push_back(
      {"steps", "N|all", "With --dry-run: stop after N optimizer steps. With `all`, skip no step of the job."});
  flags.push_back(
      {"keep", "PATH", "With --dry-run: do not discard what the job writes to this file or folder. Repeatable."});
  flags.push_back({"set", "FILE:KEY=VALUE",
                   "With --dry-run: the job reads this YAML, JSON or TOML file with a key changed. Repeatable."});
  flags.push_back({"real-weights", "", "With --dry-run: download, read and compute the weights on the host."});
  flags.push_back({"network", "", "With --dry-run: let the job reach other machines, and other programs on this one."});
  return {
      .name = "run",
      .summary = "Trace a command, then print its report.",
      .usage = "[OPTIONS] -- COMMAND...",
      .description =
          "Runs COMMAND with libmemtrace.so preloaded, then prints the report. Every process of it that allocates a "
          "tensor is traced. If a leak is going to exhaust a device, one line on stderr says so in time. Signals are "
          "passed on, and the exit status is the command's.",
      .flags = flags,
      .examples = {"memtrace run -- python train.py", "memtrace run --dry-run h100 -- python train.py",
                   "memtrace run --limit 2GiB --native always -- python train.py --epochs 1",
                   "memtrace run --out /scratch/traces -- torchrun --nproc-per-node 4 train.py"},
      .run = RunTraced,
      .operands_end_flags = true};
}

}  // namespace memtrace
