#include "reporting/commands/dry_launch.h"

#include <unistd.h>

#include <csignal>
#include <cstdlib>
#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <system_error>
#include <vector>

#include "absl/strings/str_cat.h"
#include "reporting/fit/card_profiles.h"
#include "reporting/fit/environment.h"
#include "reporting/fit/file_settings.h"
#include "reporting/read/dry_run_results.h"
#include "reporting/read/run.h"
#include "reporting/util/status.h"
#include "reporting/util/terminal.h"
#include "reporting/wording/fence.h"
#include "reporting/wording/host.h"

namespace memtrace {
namespace {

namespace fs = std::filesystem;

// The folder stays, as it is the one that the fence lets the job write to.
void DiscardTrace(const fs::path& folder) {
  std::error_code error;
  for (const std::string& file : JsonFilesIn(folder)) fs::remove(file, error);
}

}  // namespace

absl::StatusOr<ChildEnding> LaunchDry(const Arguments& arguments, const DryLaunch& where) {
  MEMTRACE_ASSIGN_OR_RETURN(const std::vector<CardProfile> known, KnownCards());
  MEMTRACE_ASSIGN_OR_RETURN(const PretendCard card, ParseCard(*arguments.Value("dry-run"), known));
  MEMTRACE_ASSIGN_OR_RETURN(Plan plan, PlanFromSteps(arguments.Value("steps")));
  plan.real_weights = arguments.Has("real-weights");
  plan.keeps_files = arguments.Has("keep");
  MEMTRACE_ASSIGN_OR_RETURN(const FileSettings settings, FileSettings::Parse(arguments.Values("set")));
  if (settings.has_placeholder()) {
    return absl::InvalidArgumentError("only `memtrace fit` looks for a value for {}; write {{}} for a pair of braces");
  }
  // The folder of a run that the user has named may hold the user's files too. So it is closed to the job like any
  // other, and the trace is moved there afterwards.
  const fs::path own_folder = where.is_named ? fs::path() : fs::path(where.out) / where.launch;
  const bool network = arguments.Has("network");
  MEMTRACE_ASSIGN_OR_RETURN(const auto fence, Fence::Create({.network = network, .trace_folder = own_folder}));
  MEMTRACE_RETURN_IF_ERROR(EnterDryRun(card, *fence, plan));
  const fs::path staged = fence->folder() / "trace";
  if (where.is_named) {
    setenv("MEMTRACE_OUT", staged.c_str(), 1);
    setenv("MEMTRACE_QUIET", "1", 1);  // The library's last lines would name that place.
  } else {
    // A dry run may write to one folder only, so the name is settled here and not by a scheduler's variables.
    setenv("MEMTRACE_RUN", where.launch.c_str(), 1);
  }
  const auto trace_folder = [&] {
    const absl::StatusOr<Run> run = OpenRun({where.is_named ? staged : own_folder});
    return run.ok() ? fs::path(run->paths.front()) : fs::path();
  };

  ChildEnding ending;
  DryRunResults results;
  while (true) {
    MEMTRACE_RETURN_IF_ERROR(EmptyFolder(plan.results));
    MEMTRACE_RETURN_IF_ERROR(settings.Apply(std::nullopt, fence->scratch()));
    const std::map<std::string, std::string> variables = VariablesOfRun(card.profile, plan);
    ending = ChildProcess::Run(arguments.operands, fence->Around({.variables = {variables.begin(), variables.end()}}));
    results = DryRunResults::Gather(plan.results);
    if (fence->memory().has_stopped()) break;
    const DryRun run = results.Merged();
    // The process that stopped or refused the job has also ended those that started it.
    if (run.stop != DryRun::Stop::kNone) ending = {};
    const bool was_interrupted = ending.signal != 0 || ending.status == 128 + SIGINT;
    if (run.refusal) ending.signal = 0;
    const std::optional<Plan> careful = MoreCarefulPlan(plan, run, ending.status != 0);
    if (!careful || was_interrupted) break;
    if (network) {
      // What it has done on the network should not be done twice.
      PrintNotice("steps that were skipped may have changed how the job went; --steps all skips none");
      break;
    }
    PrintNotice("steps that were skipped may have changed how the job went, so it is run again with fewer skipped");
    plan = *careful;
    DiscardTrace(trace_folder());
    fence->Collect();
  }

  absl::Status kept;
  if (const fs::path folder = trace_folder(); !folder.empty()) kept = results.Save(folder, where.launch);
  rmdir(own_folder.c_str());  // if nothing was traced
  kept.Update(MoveTrace(staged, where.out));
  for (const std::string& path : arguments.Values("keep")) kept.Update(fence->scratch().Keep(path));
  SideEffects effects = fence->Collect();
  // A refused connection may be why the job failed, so it is named even with --quiet.
  if (where.quiet) effects.diverted.clear();
  for (const std::string& sentence : Sentences(effects)) PrintNotice(sentence);
  MEMTRACE_RETURN_IF_ERROR(kept);
  if (const std::optional<MachineFull> full = fence->memory().Take()) {
    return absl::ResourceExhaustedError(absl::StrCat(MachineFullWords(*full), ". ", kMachineFullAdvice));
  }
  return ending;
}

}  // namespace memtrace
