#include "reporting/live/holder_request.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <filesystem>
#include <utility>

#include "absl/strings/str_cat.h"
#include "format/requests.h"
#include "reporting/facts/holders.h"
#include "reporting/util/files.h"

namespace memtrace {
namespace {

void TakeLook(const Look& look, const ProcessState& state, const ReportOptions& options, HolderAnswer& answer) {
  answer.outcome = static_cast<HolderAnswer::Outcome>(look.outcome);
  Sites sites(state.info, state.definitions, options.own_code, options.with_source);
  for (const int device : state.Devices()) {
    HolderAnswer::Device found{.name = DeviceName(device), .holders = HoldersOf(look, sites, device)};
    for (const Look::Held& held : look.held)
      found.unheld_bytes += held.path == 0 && state.context(held.context).device == device ? held.bytes : 0;
    if (!found.holders.empty() || found.unheld_bytes > 0) answer.devices.push_back(std::move(found));
  }
  std::ranges::stable_partition(answer.devices,
                                [](const HolderAnswer::Device& device) { return device.name != "cpu"; });
}

}  // namespace

absl::StatusOr<std::unique_ptr<HolderRequest>> HolderRequest::Make(const FollowedRun::Member& member) {
  const ProcessReader& reader = *member.process->reader();
  const ProcessInfo& info = reader.state.info;
  std::unique_ptr<HolderRequest> request(new HolderRequest());
  request->process_ = info.id;
  request->answer_ = {.name = member.name, .host = info.host, .pid = info.pid, .rank = info.rank};
  if (!reader.state.looks.empty()) request->latest_look_ = reader.state.looks.back().number;

  const std::string& trace = reader.replay.trace().files.back().path;
  if (info.id.find('/') != std::string::npos)
    return absl::InvalidArgumentError(trace + ": the process's id is damaged");
  const std::string folder = std::filesystem::path(trace).parent_path();
  std::string path = absl::StrCat(folder, format::kRequestPrefix, info.id, format::kRequestSuffix);
  const bool may_write = faccessat(AT_FDCWD, folder.c_str(), W_OK, AT_EACCESS) == 0;
  const int file = may_write ? open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0644) : -1;
  if (file < 0 && errno != EEXIST) {
    return absl::PermissionDeniedError(
        absl::StrCat(FileError(folder, errno).message(), "; only someone who can write to a run's folder can ask it"));
  }
  if (file >= 0) {
    close(file);
    request->own_file_ = std::move(path);
  }
  return request;
}

HolderRequest::~HolderRequest() {
  if (!own_file_.empty()) unlink(own_file_.c_str());
}

bool HolderRequest::Pending(const FollowedRun& run, const ReportOptions& options) {
  if (answer_.outcome != HolderAnswer::Outcome::kSilent) return false;
  const auto member = std::ranges::find(run.members(), process_,
                                        [](const FollowedRun::Member& m) { return m.process->pulse().info.id; });
  if (member == run.members().end() || member->process->ended()) {
    answer_.outcome = HolderAnswer::Outcome::kEnded;
    return false;
  }
  const ProcessState& state = member->process->reader()->state;
  const auto is_answer = [&](const Look& look) {
    return look.number > latest_look_ && look.IsFor(format::LookReason::kRequest);
  };
  const auto look = std::ranges::find_if(state.looks, is_answer);
  if (look == state.looks.end()) return true;
  TakeLook(*look, state, options, answer_);
  return false;
}

}  // namespace memtrace
