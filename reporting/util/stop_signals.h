// For a command that must tidy up after Ctrl-C or SIGTERM.
#pragma once

#include <csignal>
#include <initializer_list>

namespace memtrace {

inline volatile std::sig_atomic_t stop_signal_came = 0;

// From here on, the first such signal only cuts a wait short. A second ends the process as usual.
inline void CatchStopSignals() {
  struct sigaction action {};
  action.sa_handler = [](int) { stop_signal_came = 1; };
  action.sa_flags = static_cast<int>(SA_RESETHAND | SA_RESTART);
  for (const int signal : {SIGINT, SIGTERM}) sigaction(signal, &action, nullptr);
}

inline bool StopWasAsked() { return stop_signal_came != 0; }

}  // namespace memtrace
