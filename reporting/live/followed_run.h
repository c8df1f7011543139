// A running job: finds its new processes and files, reads what they have added, and says when it is over.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "reporting/live/followed_process.h"
#include "reporting/live/time_share.h"
#include "reporting/model/live.h"
#include "reporting/read/liveness.h"
#include "reporting/read/run_files.h"

namespace memtrace {

// Main processes without a rank get a name each up to this many on a host. The rest count among the workers.
inline constexpr int kMostNamedMains = 64;

class FollowedRun {
 public:
  struct Member {
    std::unique_ptr<FollowedProcess> process;
    std::string name;  // see LiveProcess::name
    Nanos analysed_at = 0;
  };
  // By host and device.
  using OomCounts = std::map<std::pair<std::string, int>, std::int64_t>;

  FollowedRun(RunFiles files, ReportOptions options) : files_(std::move(files)), options_(std::move(options)) {}

  // Each of these two is held to a small share of a core unless it is `thorough`.
  // Reads what was written since the last call. Where the job writes faster than that share can read, parts of its
  // files are passed over.
  absl::Status CatchUp(bool thorough);
  // Brings findings and sites up to date, the stalest process's first.
  void Analyse(bool thorough);

  // A launcher counts as running, since it may be about to start the next process.
  [[nodiscard]] bool running() const;
  // Ranks first. A worker leaves when it ends, and any other process when a new one takes its name.
  [[nodiscard]] const std::vector<Member>& members() const { return members_; }
  // The process that started first. Absent if no trace could be read.
  [[nodiscard]] const std::optional<ProcessInfo>& first() const { return first_; }
  [[nodiscard]] const OomCounts& ooms_of_past_workers() const { return past_ooms_; }
  // Their Finding::processes are places in members().
  [[nodiscard]] const std::vector<Finding>& findings() const { return findings_; }

 private:
  void AdmitNewcomers();
  absl::Status Read(const std::vector<Member*>& batch, std::optional<Nanos> allowance);
  void Name(Member& member);
  void Settle();
  void GatherFindings();

  RunFiles files_;
  ReportOptions options_;
  std::vector<Member> members_;
  std::set<std::string> admitted_;  // ids, for as long as their files are there
  std::set<LocalProcess> launchers_;
  std::optional<ProcessInfo> first_;
  OomCounts past_ooms_;
  std::vector<Finding> findings_;
  bool findings_are_stale_ = false;
  // An analysis costs more as a run gets longer, so it comes less often. The credit lets a burst be read whole, and a
  // young job be analysed at every refresh.
  TimeShare reading_{0.02, 200'000'000};
  TimeShare analysis_{0.01, 100'000'000};
};

}  // namespace memtrace
