#include "reporting/launch/child_process.h"

#include <fcntl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <csignal>

#include "reporting/util/files.h"
#include "reporting/util/terminal.h"

namespace memtrace {
namespace {

constexpr int kCannotRun = 126;
constexpr int kNotFound = 127;
constexpr int kKilledBy = 128;

// Blocks the signals that Wait takes, and puts things back as they were for the command and for the report.
class HeldSignals {
 public:
  HeldSignals() {
    sigemptyset(&held_);
    for (const int signal :
         {SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGALRM, SIGWINCH, SIGABRT, SIGXCPU}) {
      sigaddset(&held_, signal);
    }
    sigprocmask(SIG_BLOCK, &held_, &mask_);
    // With SIGCHLD ignored, the kernel would discard the command's status.
    on_child_ = std::signal(SIGCHLD, SIG_DFL);
  }
  HeldSignals(const HeldSignals&) = delete;
  HeldSignals& operator=(const HeldSignals&) = delete;
  ~HeldSignals() {
    // One that was meant for the command must not cut the report off.
    for (const timespec at_once{}; sigtimedwait(&held_, nullptr, &at_once) > 0;) {
    }
    Restore();
  }

  void Restore() const {
    static_cast<void>(std::signal(SIGCHLD, on_child_));
    sigprocmask(SIG_SETMASK, &mask_, nullptr);
  }

  // Gives the child's wait status.
  [[nodiscard]] int Wait(pid_t child) const {
    for (;;) {
      siginfo_t info{};
      const int signal = sigwaitinfo(&held_, &info);
      int status = 0;
      for (pid_t ended = 0; (ended = waitpid(-1, &status, WNOHANG)) > 0;) {
        if (ended == child) return status;
      }
      if (signal > 0 && signal != SIGCHLD && !ReachedChild(info, child)) kill(child, signal);
    }
  }

 private:
  // The terminal signals the whole foreground group, and Ctrl-C twice would interrupt the command's own clean-up.
  static bool ReachedChild(const siginfo_t& info, pid_t child) {
    const bool for_group = info.si_signo == SIGINT || info.si_signo == SIGQUIT || info.si_signo == SIGWINCH;
    return for_group && info.si_code == SI_KERNEL && getpgid(child) == getpgrp();
  }

  sigset_t held_{};
  sigset_t mask_{};
  void (*on_child_)(int) = nullptr;
};

}  // namespace

absl::StatusOr<ChildEnding> RunChild(std::vector<std::string> command) {
  std::vector<char*> words;
  for (std::string& word : command) words.push_back(word.data());
  words.push_back(nullptr);

  // A successful exec closes this pipe, and a failed one sends its errno.
  std::array<int, 2> failure{};
  if (pipe2(failure.data(), O_CLOEXEC) != 0) return FileError(command[0], errno);
  const HeldSignals signals;
  const pid_t child = fork();
  int error = errno;
  if (child == 0) {
    signals.Restore();
    execvp(words[0], words.data());
    error = errno;
    [[maybe_unused]] const ssize_t sent = write(failure[1], &error, sizeof error);
    _exit(error == ENOENT ? kNotFound : kCannotRun);
  }
  close(failure[1]);
  const bool started = read(failure[0], &error, sizeof error) <= 0;
  close(failure[0]);
  if (child < 0) return FileError(command[0], error);

  const int status = signals.Wait(child);
  if (!started) PrintNotice("cannot run " + std::string(FileError(command[0], error).message()));
  if (WIFSIGNALED(status)) return ChildEnding{kKilledBy + WTERMSIG(status), WTERMSIG(status)};
  return ChildEnding{WEXITSTATUS(status), 0, started};
}

}  // namespace memtrace
