#include "reporting/replay/replay.h"

#include <algorithm>
#include <filesystem>
#include <utility>

#include "absl/strings/str_cat.h"
#include "reporting/read/row_reader.h"
#include "reporting/replay/row_player.h"
#include "reporting/util/progress.h"
#include "reporting/util/status.h"

namespace memtrace {

// Feeds the series' rows to the player, and judges how each file ends.
class Replay::Engine {
 public:
  Engine(const ProcessTrace& trace, ProcessState& state, Progress* progress)
      : trace_(trace), state_(state), progress_(progress), player_(state) {}

  RowPlayer& player() { return player_; }

  absl::StatusOr<bool> Advance(std::int64_t rows) {
    while (reader_ == nullptr) {
      if (next_file_ == trace_.files.size()) {
        if (!std::exchange(ended_, true)) player_.End();
        return false;
      }
      MEMTRACE_RETURN_IF_ERROR(OpenNextFile());
    }
    bool more = true;
    for (; rows > 0 && more; --rows) more = reader_->Next(row_) && (player_.Apply(row_) || RejectRow());
    ReportProgress(more ? reader_->scanner().file().stored_offset() : file().bytes);
    if (!more) MEMTRACE_RETURN_IF_ERROR(CloseFile());
    return true;
  }

 private:
  using Fault = JsonScanner::Fault;

  [[nodiscard]] const TraceFileEntry& file() const { return trace_.files[next_file_ - 1]; }

  absl::Status OpenNextFile() {
    ++next_file_;
    reported_ = 0;
    absl::StatusOr<std::unique_ptr<RowReader>> reader = RowReader::Open(file().path);
    if (reader.ok()) {
      reader_ = *std::move(reader);
      player_.BeginFile(file().index, file().time);
      return absl::OkStatus();
    }
    // A running job thins its files, and retires its finished workers'. The next opening shows what was missed.
    return absl::IsNotFound(reader.status()) ? absl::OkStatus() : reader.status();
  }

  bool RejectRow() {
    return reader_->scanner().Fail(Fault::kMalformed, row_.Has(1) ? absl::StrCat("a row of type ", row_.numbers[0],
                                                                                 " has a wrong or missing field")
                                                                  : "a row has no type");
  }

  absl::Status CloseFile() {
    const std::unique_ptr<RowReader> reader = std::move(reader_);
    const Fault fault = reader->scanner().fault();
    const std::string& message = reader->scanner().fault_message();
    if (fault == Fault::kRefused) return absl::InvalidArgumentError(file().path + ": " + message);
    // A torn row is the last of a process that was killed, which the missing exit tells.
    if (fault == Fault::kNone || (fault == Fault::kUnwritten && !state_.exit && next_file_ == trace_.files.size()) ||
        trace_.running) {
      return absl::OkStatus();
    }
    const std::string name = std::filesystem::path(file().path).filename();
    AddProblem(state_,
               {format::Severity::kLost, absl::StrCat(name, fault == Fault::kCutShort ? " is cut short" : " is damaged",
                                                      " (", message, "), and was read up to there.")});
    return absl::OkStatus();
  }

  void ReportProgress(std::int64_t offset) {
    if (progress_ != nullptr) progress_->Add(offset - std::exchange(reported_, offset));
  }

  const ProcessTrace& trace_;
  ProcessState& state_;
  Progress* progress_;
  RowPlayer player_;
  std::unique_ptr<RowReader> reader_;
  RawRow row_;
  std::size_t next_file_ = 0;
  std::int64_t reported_ = 0;
  bool ended_ = false;
};

Replay::Replay(const ProcessTrace& trace, Progress* progress)
    : engine_(std::make_unique<Engine>(trace, state_, progress)) {
  state_.info = trace.info;
  state_.now.time = std::min(trace.info.start_time, trace.files.front().time);
}

Replay::~Replay() = default;

void Replay::Attach(Observer& observer) { engine_->player().Attach(observer); }

void Replay::Watch(int device, Instant at) { engine_->player().Watch(device, at); }

absl::StatusOr<bool> Replay::Advance(std::int64_t rows) { return engine_->Advance(rows); }

absl::Status Replay::ToEnd() {
  constexpr std::int64_t kRowsAtOnce = 1 << 16;
  for (bool more = true; more;) {
    MEMTRACE_ASSIGN_OR_RETURN(more, Advance(kRowsAtOnce));
  }
  return absl::OkStatus();
}

}  // namespace memtrace
