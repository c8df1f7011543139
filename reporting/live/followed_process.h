// One process of a running job, replayed as far as it has written.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "reporting/facts/process_facts.h"
#include "reporting/live/recent_levels.h"
#include "reporting/model/report.h"

namespace memtrace {

// What every refresh learns of a process, at a cost that does not depend on how much it holds.
struct ProcessPulse {
  struct Device : RecentLevels::Device {
    int device = format::kCpuDevice;
    std::int64_t peak = 0;
    Card card;
  };

  ProcessInfo info;
  Ending ending = Ending::kRunning;
  std::optional<std::int64_t> exit_status;
  Nanos last_event = 0;
  Nanos now = 0;         // on its own clock; its last event, once it has ended or while it is behind
  Nanos behind = 0;      // how far the reading lags, if it has not got to the end
  bool advanced = true;  // at the last CatchUp
  std::vector<Device> devices;
  std::map<std::int64_t, std::int64_t> shared_blocks;
  std::int64_t resident = 0;
  std::int64_t host_limit = -1;
};

class FollowedProcess {
 public:
  explicit FollowedProcess(const ProcessTrace& trace);
  ~FollowedProcess();

  // Call this before listing the files for CatchUp, so that a process which is found dead has no file still to come.
  // Gives whether it is gone.
  bool CheckGone();
  // Reads what is new, for about `allowance` of processor time if that is given. A process that is behind goes on from
  // its newest file. `trace` is null if the files were removed.
  absl::Status CatchUp(const ProcessTrace* trace, std::optional<Nanos> allowance);
  // Brings report() up to date. This takes time in proportion to the live blocks and the steps.
  void Analyse(const ReportOptions& options);
  // Frees the replay of a process that has ended. pulse() and report() stay.
  void Close();

  [[nodiscard]] bool ended() const { return pulse_.ending != Ending::kRunning; }
  [[nodiscard]] const ProcessPulse& pulse() const { return pulse_; }
  // Absent until the first Analyse.
  [[nodiscard]] const std::optional<ProcessReport>& report() const { return report_; }
  [[nodiscard]] bool report_is_current() const { return report_ && report_->end_time == pulse_.last_event; }
  // Null before the first CatchUp and after Close.
  [[nodiscard]] ProcessReader* reader() const { return reader_.get(); }

 private:
  void TakePulse(bool replaced_by_exec, bool unread);

  std::unique_ptr<ProcessReader> reader_;
  std::unique_ptr<RecentLevels> recent_;
  ProcessPulse pulse_;
  std::optional<ProcessReport> report_;
  bool local_;
  bool gone_ = false;
};

}  // namespace memtrace
