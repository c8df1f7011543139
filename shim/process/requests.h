// Notices that someone has asked this process who holds its tensors. format/requests.h says how they ask.
#pragma once

#include <cstdint>

#include "shim/process/identity.h"

namespace memtrace::shim {

// It is polled when memory is sampled, so an allocation pays nothing for it. One thread at a time may use it, on
// memtrace's own stack and without the lock, since a network file system can be slow to answer.
class Requests {
 public:
  // True once for each request.
  bool Take(const Identity& identity);

 private:
  std::uint64_t next_poll_ = 0;
  std::int64_t taken_at_ = 0;  // the change time of a request that this process was not allowed to remove
};

}  // namespace memtrace::shim
