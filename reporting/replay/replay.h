// Replays one process's series of files into a ProcessState, and tells an observer of each event.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>

#include "absl/status/statusor.h"
#include "reporting/read/run.h"
#include "reporting/replay/observer.h"
#include "reporting/replay/process_state.h"
#include "reporting/replay/row_player.h"
#include "reporting/replay/unpacker.h"
#include "reporting/util/progress.h"

namespace memtrace {

// A file that is cut short or damaged is read up to there and noted in ProcessState::problems. An error means that the
// trace is refused. The replay of a running process stops after the last whole row, and Follow lets it go on.
class Replay {
 public:
  // `state`, `observer` and `progress` must outlive the replay.
  Replay(ProcessTrace trace, ProcessState& state, Observer& observer, Progress* progress = nullptr);

  // Replays about `rows` rows. False once all that has been written is replayed.
  absl::StatusOr<bool> Advance(std::int64_t rows);
  absl::Status ToEnd();
  // Takes a newer listing of the same process's files. Only what is new will be read.
  void Follow(ProcessTrace trace);

  // Passes over the rows before the newest file, which leaves a gap as the size cap does. It first lets the current
  // file's preamble be read to its end, so that a reader which is always behind still gets somewhere.
  void SkipToNewestFile();

  [[nodiscard]] const ProcessTrace& trace() const { return trace_; }

 private:
  [[nodiscard]] const TraceFileEntry* NextFile() const;
  absl::Status Open(const TraceFileEntry& file);
  absl::Status CloseFile();
  bool NextRow() { return unpacker_ ? unpacker_->Next(*reader_, row_) : reader_->Next(row_); }
  bool RejectRow();

  ProcessTrace trace_;
  ProcessState& state_;
  Progress* progress_;
  RowPlayer player_;
  std::optional<TraceFileEntry> file_;  // the latest that was opened
  std::unique_ptr<RowReader> reader_;
  std::optional<Unpacker> unpacker_;  // if that file is packed
  RawRow row_;
  std::int64_t reported_ = 0;
  bool rejected_ = false;  // a row of this file made no sense, so the rest of it is not read
  bool waiting_ = false;   // at the end of a file that is still being written
};

}  // namespace memtrace
