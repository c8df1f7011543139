// What each process of a dry run does before its own code starts.
#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cstdint>
#include <cstdlib>
#include <string>

#include "dryrun/files/overlay.h"
#include "dryrun/files/settings.h"

namespace memtrace::dry_run {
namespace {

std::string_view Variable(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

// From linux/landlock.h, which older systems lack.
constexpr long kCreateRuleset = 444;
constexpr long kAddRule = 445;
constexpr long kRestrictSelf = 446;
constexpr std::uint64_t kWriteFile = 1 << 1;
constexpr std::uint64_t kMakeRemoveAndMove = 0x3df0;  // all kinds of entry but sockets
constexpr std::uint64_t kTruncate = 1 << 14;

struct [[gnu::packed]] Rule {
  std::uint64_t allowed;
  std::int32_t descriptor;
};

// Has the kernel refuse every write outside the scratch place, for this process and all that it starts. That stops
// what the hooks cannot see: static programs, raw system calls, and a child that has lost LD_PRELOAD. It takes
// Landlock's second version (Linux 5.19), since the first forbids moving files between folders.
void Fence(const Settings& settings) {
  const long version = syscall(kCreateRuleset, nullptr, 0, 1);
  if (version < 2) return;
  const std::uint64_t on_files = kWriteFile | (version >= 3 ? kTruncate : 0);
  const std::uint64_t all = on_files | kMakeRemoveAndMove;
  const auto rules = static_cast<int>(syscall(kCreateRuleset, &all, sizeof all, 0));
  const auto allow = [&](std::string_view path, std::uint64_t access) {
    const Rule rule{access, static_cast<int>(syscall(SYS_openat, AT_FDCWD, Path(path).c_str(), O_PATH | O_CLOEXEC))};
    syscall(kAddRule, rules, 1, &rule, 0);
    close(rule.descriptor);
  };
  for (const std::string_view folder : {settings.scratch, settings.trace, settings.kernels, {"/dev/shm"}}) {
    allow(folder, all);
  }
  for (const char* file : {"/proc", "/dev/null", "/dev/zero", "/dev/full", "/dev/tty", "/dev/ptmx", "/dev/pts",
                           "/dev/stdout", "/dev/stderr"}) {
    allow(file, on_files);
  }
  prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
  syscall(kRestrictSelf, rules, 0);
  close(rules);
}

// A launcher script often replaces PYTHONPATH, and the Python side is found through it.
void KeepPythonSide() {
  const std::string_view ours = Variable("MEMTRACE_DRY_RUN_PYTHON");
  const std::string_view path = Variable("PYTHONPATH");
  if (path.starts_with(ours)) return;
  setenv("PYTHONPATH", std::string(ours).append(path.empty() ? "" : ":").append(path).c_str(), 1);
}

[[gnu::constructor]] void Start() {
  const Settings& settings = GetSettings();
  if (settings.scratch.empty()) return;
  KeepPythonSide();
  // The kernel allows only 16 fences, one within the other, and one is enough.
  if (Variable("MEMTRACE_DRY_RUN_FENCED") == settings.scratch) return;
  Fence(settings);
  setenv("MEMTRACE_DRY_RUN_FENCED", Path(settings.scratch).c_str(), 1);
}

}  // namespace

const Settings& GetSettings() {
  static const Path scratch(Variable("MEMTRACE_DRY_RUN_SCRATCH"));
  static const Path upper = Path(scratch.view()).Append(scratch.view().empty() ? "" : "/files");
  static const Path trace(Variable("MEMTRACE_DRY_RUN_TRACE"));
  static const Path kernels(Variable("MEMTRACE_DRY_RUN_KERNELS"));
  static const Settings settings{scratch.view(), upper.view(), trace.view(), kernels.view()};
  return settings;
}

}  // namespace memtrace::dry_run
