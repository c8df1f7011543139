// _exit, by which forked workers leave. exit is heard through on_exit.
#include <sys/syscall.h>
#include <unistd.h>

#include "shim/base/symbols.h"
#include "shim/core/record.h"

namespace memtrace::shim {
namespace {

MEMTRACE_SYMBOL Symbol<void(int)> real_exit("_exit");

}  // namespace

[[noreturn]] MEMTRACE_EXPORT void ExitAtOnce(int) asm("_exit");

void ExitAtOnce(int status) {
  FinishTrace(status, format::ExitWay::kImmediate);
  if (const auto real = real_exit.IfResolved()) real(status);
  for (;;) syscall(SYS_exit_group, status);
}

}  // namespace memtrace::shim
