// Replays one process's series of files.
//
//   Replay replay(run.processes[0]);
//   Timeline timeline(replay.state());
//   replay.Attach(timeline);
//   MEMTRACE_RETURN_IF_ERROR(replay.ToEnd());
#pragma once

#include <cstdint>
#include <memory>

#include "absl/status/statusor.h"
#include "reporting/read/run.h"
#include "reporting/replay/observer.h"
#include "reporting/replay/process_state.h"

namespace memtrace {

class Progress;

// A file that is cut short or damaged is read up to there and noted in ProcessState::problems. An error means that the
// trace is refused. The same files give the same ids and ticks in every replay.
class Replay {
 public:
  // `trace`, `progress` and observers must outlive the replay.
  explicit Replay(const ProcessTrace& trace, Progress* progress = nullptr);
  Replay(const Replay&) = delete;
  Replay& operator=(const Replay&) = delete;
  ~Replay();

  // Observers are called in the order in which they were attached.
  void Attach(Observer& observer);
  // Keeps the device's tensors as they are after `at.tick`, for ProcessState::AtWatched.
  void Watch(int device, Instant at);

  absl::Status ToEnd();
  // Replays about `rows` rows. False once the end is reached.
  absl::StatusOr<bool> Advance(std::int64_t rows);

  [[nodiscard]] const ProcessState& state() const { return state_; }

 private:
  class Engine;

  ProcessState state_;
  std::unique_ptr<Engine> engine_;
};

}  // namespace memtrace
