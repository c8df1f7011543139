#include "shim/process/requests.h"

#include <sys/syscall.h>
#include <unistd.h>

#include <optional>
#include <utility>

#include "format/requests.h"
#include "shim/base/clock.h"
#include "shim/base/system.h"

namespace memtrace::shim {

bool Requests::Take(const Identity& identity) {
  // Quicker than a person notices, and still few calls to a file server that many ranks share.
  constexpr std::uint64_t kPollInterval = 100 * kMillisecond;
  const std::uint64_t now = ReadClock();
  if (now < next_poll_) return false;
  next_poll_ = now + kPollInterval;
  const Path path = Path::Of(identity.run_folder(), format::kRequestPrefix, identity.Id(), format::kRequestSuffix);
  const std::optional<struct stat> request = StatusOfFile(path.c_str());
  if (!request) return false;
  if (syscall(SYS_unlink, path.c_str()) == 0) return true;
  const std::int64_t made_at = request->st_ctim.tv_sec * static_cast<std::int64_t>(kSecond) + request->st_ctim.tv_nsec;
  return std::exchange(taken_at_, made_at) != made_at;
}

}  // namespace memtrace::shim
