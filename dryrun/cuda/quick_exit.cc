// Lets a process end without running the destructors of its libraries. Python's exit handlers are not told the exit
// status, so they cannot end it themselves.
#include <dlfcn.h>
#include <fcntl.h>
#include <unistd.h>

#include <cstdlib>

// What is written to stderr until then is dropped, since extensions would report their objects as leaks.
extern "C" [[gnu::visibility("default")]] void memtrace_dry_run_exit_quickly() {
  static const int errors = fcntl(STDERR_FILENO, F_DUPFD_CLOEXEC, STDERR_FILENO);
  dup2(open("/dev/null", O_WRONLY | O_CLOEXEC), STDERR_FILENO);
  const auto leave = [](int status, void* /*argument*/) {
    dup2(errors, STDERR_FILENO);
    reinterpret_cast<void (*)(int)>(dlsym(RTLD_DEFAULT, "memtrace_mark_exit"))(status);
    std::_Exit(status);
  };
  on_exit(leave, nullptr);
}
