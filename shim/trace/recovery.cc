// How the recorder goes on after its files could not be written for a while.
//
// The ledger keeps counting meanwhile. So the next file's preamble has exact totals, and a reader sees the same kind of
// gap before it as the size cap leaves.
#include <fcntl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>

#include "format/text.h"
#include "shim/base/own_stack.h"
#include "shim/trace/recorder.h"

namespace memtrace::shim {
namespace {

// Attempts that fail take at most one part in this many of the time.
constexpr std::uint64_t kRetryShare = 200;
// An allocation that raises a peak by one part in this many is worth an attempt at once, so that its stack is kept.
// A peak can rise by that much only a few hundred times.
constexpr std::uint64_t kNotableRise = 16;

}  // namespace

// Of the run's folder, or of the folder of runs if the first could not be made. See format::kUnwrittenMarker.
void Recorder::MarkUnwritten(bool unwritten) {
  if (!unwritten) {
    if (!unwritten_marker_.empty()) syscall(SYS_unlinkat, AT_FDCWD, unwritten_marker_.c_str(), 0);
    unwritten_marker_.Clear();
    return;
  }
  if (!unwritten_marker_.empty()) return;
  const Path folder = series_.Folder();
  std::optional<struct stat> status = File(folder.c_str(), O_PATH).Status();
  if (!status) status = File(Path::Of(format::Head(folder.view(), folder.view().rfind('/'))).c_str(), O_PATH).Status();
  if (!status) return;
  unwritten_marker_.Add(format::kUnwrittenMarker, geteuid(), '-', status->st_dev, '-', status->st_ino);
  const File touched(unwritten_marker_.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_NOFOLLOW | O_NONBLOCK);
}

bool Recorder::IsRetryDue(const BlockInfo* coming) {
  // A reader knows a gap by the count of events. If none were missed, it would overlook the other rows that were.
  if (!outage_.events_before) outage_.events_before = counts_.events;
  if (counts_.events == outage_.events_before) return false;
  if (clock_.last() >= outage_.next_retry) return true;
  if (coming == nullptr) return false;
  const Totals& totals = ledger_.TotalsOf(coming->device, format::GaugeOf(coming->kind));
  return totals.live + coming->size > totals.peak + (totals.peak / kNotableRise);
}

void Recorder::Resume() {
  if (output_.error() == 0 || !started_ || finished_) return;
  const std::uint64_t start = ReadClock();
  OnOwnStack([this] { Retry(); });
  if (output_.error() != 0) outage_.next_retry = start + std::max(kMillisecond, (ReadClock() - start) * kRetryShare);
}

void Recorder::Retry() {
  const KeepErrno keep;
  const int error = output_.error();
  const Path folder = series_.Folder();
  if (!output_.FailureMayHavePassed(folder)) return;
  // The run's folder is made again, but not its parents. They may have been unmounted, or moved away to be moved back.
  syscall(SYS_mkdirat, AT_FDCWD, folder.c_str(), 0777);
  if (!series_.empty() && !File(folder.c_str(), O_PATH)) return;
  if (counts_.events != 0) series_.SkipFirstIndex();
  const bool lost_files = !series_.empty() && !series_.MeasureNewest();
  OpenNextFile(/*may_pack=*/false);
  if (!output_.is_open()) return;

  output_.Unmark();
  ApplyRole();
  outage_ = {};
  if (lost_files) {
    AddProblem(format::Severity::kLost, "Files of this run were deleted or moved while it was being traced.");
  } else {
    AddProblem(format::Severity::kUnseen,
               Text<256>::Of("The trace could not be written for a while: ", DescribeError(error),
                             ". The events of that time are missing, but peaks and totals are exact.")
                   .view());
  }
}

}  // namespace memtrace::shim
