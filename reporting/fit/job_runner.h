// Runs the trials of `memtrace fit`. dryrun/python/memtrace_dry_run/control/server.py is the other side.
#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "reporting/fit/fence.h"
#include "reporting/fit/file_settings.h"
#include "reporting/fit/search.h"
#include "reporting/fit/trials.h"

namespace memtrace {

struct JobOptions {
  std::vector<std::string> command;
  FileSettings settings;
  Plan plan;          // as EnterDryRun has filled it in
  Nanos timeout = 0;  // for all trials together
  std::function<void(const Trial&)> on_start;
  std::function<void(const DryRun&)> on_progress;  // now and then, during a trial that takes long
};

// While one exists, the signals that end a program make its calls fail instead, so that everything is cleaned up.
class JobRunner : public TrialRunner {
 public:
  // Call EnterDryRun first, with the same fence.
  JobRunner(JobOptions options, const FitQuestion& question, Fence& fence);
  ~JobRunner() override;
  JobRunner(const JobRunner&) = delete;
  JobRunner& operator=(const JobRunner&) = delete;

  absl::StatusOr<TrialResult> Run(const Trial& trial) override;
  std::optional<Replayed> Replay(const TrialResult& result, const std::vector<Remedy>& remedies,
                                 const std::vector<std::int64_t>& capacities) override;
  [[nodiscard]] double CpuSeconds() const override;

 private:
  using Clock = std::chrono::steady_clock;

  [[nodiscard]] CardProfile CardOf(const Trial& trial) const;
  [[nodiscard]] PretendCard CardsOf(const Trial& trial) const;
  [[nodiscard]] std::vector<std::int64_t> RanksToStart(const Trial& trial) const;  // empty for the usual ones
  absl::StatusOr<TrialResult> Attempt(const Trial& trial, Plan plan);
  absl::StatusOr<ChildEnding> Execute(const Trial& trial, const Plan& plan, AppliedChanges& changes);
  // Calls `has_ended`, which waits for a moment, until it is true. False if the job must be ended first.
  bool Await(const std::filesystem::path& results, const std::function<bool()>& has_ended);
  absl::Status StartServer(const std::vector<std::string>& command);
  // Null if the server has gone.
  nlohmann::json Ask(const nlohmann::json& request, const std::filesystem::path& results);

  JobOptions options_;
  const FitQuestion& question_;
  Fence& fence_;
  Clock::time_point deadline_;
  std::size_t own_words_;  // of the command, before the script's arguments; 0 if trials cannot be forked
  std::unique_ptr<ChildProcess> server_;
  int link_ = -1;
  int attempts_ = 0;
  std::map<std::int64_t, std::vector<std::int64_t>> kinds_of_rank_;  // that differed, by the number of cards
  double forked_seconds_ = 0;                                        // of CPU time, in the children of the server
};

}  // namespace memtrace
