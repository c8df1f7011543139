// Asks a running process who holds its tensors. format/requests.h says how.
#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "reporting/live/followed_run.h"
#include "reporting/model/holder_answer.h"

namespace memtrace {

// Withdraws the request when it is destroyed, so that an idle process does not answer it hours later.
class HolderRequest {
 public:
  // `member` has caught up, and is still running.
  static absl::StatusOr<std::unique_ptr<HolderRequest>> Make(const FollowedRun::Member& member);
  HolderRequest(const HolderRequest&) = delete;
  HolderRequest& operator=(const HolderRequest&) = delete;
  ~HolderRequest();

  // Takes the answer from what the run has read since, and gives whether it is still to come.
  bool Pending(const FollowedRun& run, const ReportOptions& options);
  [[nodiscard]] const HolderAnswer& answer() const { return answer_; }

 private:
  HolderRequest() = default;

  std::string process_;   // its id
  std::string own_file_;  // empty if someone else's request was already waiting
  std::int64_t latest_look_ = -1;
  HolderAnswer answer_;
};

}  // namespace memtrace
