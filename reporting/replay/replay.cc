#include "reporting/replay/replay.h"

#include <algorithm>
#include <string>
#include <utility>

#include "absl/strings/str_cat.h"
#include "reporting/read/trace_header.h"
#include "reporting/util/status.h"

namespace memtrace {

using Fault = JsonScanner::Fault;

Replay::Replay(ProcessTrace trace, ProcessState& state, Observer& observer, Progress* progress)
    : trace_(std::move(trace)), state_(state), progress_(progress), player_(state, observer) {
  state_.info = trace_.info;
  state_.now.time = trace_.start();
}

const TraceFileEntry* Replay::NextFile() const {
  const auto next =
      file_ ? std::ranges::upper_bound(trace_.files, file_->index, {}, &TraceFileEntry::index) : trace_.files.begin();
  return next == trace_.files.end() ? nullptr : &*next;
}

absl::StatusOr<bool> Replay::Advance(std::int64_t rows) {
  if (waiting_) return false;
  while (reader_ == nullptr) {
    if (NextFile() == nullptr) return false;
    MEMTRACE_RETURN_IF_ERROR(Open(*NextFile()));
  }
  bool more = true;
  for (; rows > 0 && more; --rows) more = NextRow() && (player_.Apply(row_) || RejectRow());
  const std::int64_t offset = more ? reader_->scanner().file().stored_offset() : file_->bytes;
  if (progress_ != nullptr) progress_->Add(offset - std::exchange(reported_, offset));
  if (!more) MEMTRACE_RETURN_IF_ERROR(CloseFile());
  return true;
}

absl::Status Replay::ToEnd() {
  constexpr std::int64_t kRowsAtOnce = 1 << 16;
  for (bool more = true; more;) {
    MEMTRACE_ASSIGN_OR_RETURN(more, Advance(kRowsAtOnce));
  }
  return absl::OkStatus();
}

void Replay::Follow(ProcessTrace trace) {
  trace_ = std::move(trace);
  if (!std::exchange(waiting_, false)) return;
  if (unpacker_) {
    const absl::StatusOr<TraceHeader> header = ReadTraceHeader(file_->path);
    unpacker_->Follow(header.ok() ? header->file.head.value_or(PackedHead{}) : PackedHead{});
  }
  if (!reader_->Resume()) reader_.reset();
}

void Replay::SkipToNewestFile() {
  if (!file_ || NextFile() == nullptr || state_.now.time < file_->time) return;
  if (NextFile() != &trace_.files.back()) file_ = trace_.files[trace_.files.size() - 2];
  reader_.reset();
}

absl::Status Replay::Open(const TraceFileEntry& file) {
  file_ = file;
  reported_ = 0;
  rejected_ = false;
  absl::StatusOr<std::unique_ptr<RowReader>> reader = RowReader::Open(file.path);
  // A running job thins its files, and retires its finished workers'. The next preamble shows what was missed.
  if (!reader.ok()) return absl::IsNotFound(reader.status()) ? absl::OkStatus() : reader.status();
  reader_ = *std::move(reader);
  player_.BeginFile(file.index, file.time);
  unpacker_.reset();
  if (file.head) unpacker_.emplace(player_, state_, file.time, *file.head);
  return absl::OkStatus();
}

bool Replay::RejectRow() {
  rejected_ = true;
  // An unpacker reads ahead, perhaps to the end of what was written.
  if (unpacker_) reader_->Resume();
  return reader_->scanner().Fail(Fault::kMalformed, row_.has_type() ? absl::StrCat("a row of type ", row_.numbers[0],
                                                                                   " has a wrong or missing field")
                                                                    : "a row has no type");
}

absl::Status Replay::CloseFile() {
  const Fault fault = reader_->scanner().fault();
  const std::string message = reader_->scanner().fault_message();
  if (fault == Fault::kRefused) return absl::InvalidArgumentError(file_->path + ": " + message);
  const bool last = NextFile() == nullptr;
  waiting_ = last && trace_.running && !rejected_;
  if (!waiting_) reader_.reset();
  // A torn row is the last of a process that was killed, which the missing exit tells.
  if (fault != Fault::kNone && !trace_.running && !(fault == Fault::kUnwritten && !state_.exit && last)) {
    const std::string name = file_->path.substr(file_->path.rfind('/') + 1);
    AddProblem(state_, problem::DamagedFile{name, fault == Fault::kCutShort, message}, /*lost_events=*/true);
  }
  return absl::OkStatus();
}

}  // namespace memtrace
