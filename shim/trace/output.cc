#include "shim/trace/output.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/vfs.h>
#include <unistd.h>

#include <algorithm>
#include <tuple>

#include "shim/base/notice.h"
#include "shim/base/own_stack.h"

namespace memtrace::shim {
namespace {

constexpr std::uint64_t kSmallestWindow = 16 << 10;
constexpr std::uint64_t kLargestWindow = 256 << 10;
constexpr int kPopulateWrite = 23;  // MADV_POPULATE_WRITE, which older kernels refuse

std::uint64_t FreeBytes(const struct statfs& system) {
  return system.f_bavail * static_cast<std::uint64_t>(system.f_bsize);
}

std::uint64_t FileSizeLimit() {
  rlimit limit{};
  syscall(SYS_getrlimit, RLIMIT_FSIZE, &limit);
  return limit.rlim_cur;
}

}  // namespace

bool EndFileAt(const File& file, std::uint64_t size) {
  return file && file.Truncate(size + Output::kEnding.size()) && file.WriteAt(size, Output::kEnding);
}

// A store into a page that pwrite has filled needs no new disk block on these file systems. An overlay hides which one
// is beneath it, so there it takes ample free space as well.
WriteMode SafeWriteMode(const char* folder) {
  constexpr std::uint64_t kAmple = std::uint64_t{4} << 30;
  struct statfs system {};
  if (syscall(SYS_statfs, folder, &system) != 0) return WriteMode::kBuffered;
  const bool roomy = FreeBytes(system) >= kAmple;
  const bool safe = system.f_type == EXT4_SUPER_MAGIC || system.f_type == TMPFS_MAGIC ||
                    system.f_type == 0x58465342 /* XFS */ || (system.f_type == OVERLAYFS_SUPER_MAGIC && roomy);
  return safe ? WriteMode::kMapped : WriteMode::kBuffered;
}

void Output::Open(const Path& path, std::string_view header, WriteMode mode) {
  error_ = 0;
  full_ = false;
  // Under another name until it has its header, since a reader may be looking.
  const Path draft = Path::Of(path, ".new");
  const File file(draft.c_str(), O_WRONLY | O_CREAT | O_EXCL);
  if (!file || !file.WriteAt(0, header) ||
      !file.WriteAt(header.size(), Text<kReserve + 4>::Of(Repeated{' ', kReserve}, kEnding).view()) ||
      syscall(SYS_rename, draft.c_str(), path.c_str()) != 0) {
    const int error = errno;
    if (file) syscall(SYS_unlink, draft.c_str());
    Fail(path.view(), error);
    return;
  }
  Close();
  if (error_ != 0) return;
  path_ = path;
  mode_ = mode;
  open_ = true;
  budget_ = ~std::uint64_t{0};
  file_size_ = header.size() + kReserve + kEnding.size();
  UseBuffer(header.size());
  if (mode == WriteMode::kMapped) limit_ = cursor_;
}

void Output::KeepHeader(PageVector<char> header, std::size_t changing_from) {
  header_copy_ = std::move(header);
  header_ = header_copy_.begin();
  changing_from_ = changing_from;
  if (mode_ != WriteMode::kMapped) return;
  const File file(path_.c_str(), O_RDWR);
  const long mapping =
      syscall(SYS_mmap, nullptr, header_copy_.size(), PROT_READ | PROT_WRITE, MAP_SHARED, file.descriptor(), 0);
  if (mapping != -1) header_ = reinterpret_cast<char*>(mapping);
}

void Output::UnmapHeader() {
  if (header_ == header_copy_.begin()) return;
  std::copy_n(header_, header_copy_.size(), header_copy_.begin());
  syscall(SYS_munmap, std::exchange(header_, header_copy_.begin()), header_copy_.size());
}

void Output::SetBudget(std::uint64_t size) {
  budget_ = size;
  full_ = full_ && size <= this->size();
  const std::uint64_t room = size - std::min(size, this->size());
  if (room < static_cast<std::uint64_t>(limit_ - cursor_)) limit_ = cursor_ + room;
}

void Output::MakeRoom(std::size_t bytes) {
  const KeepErrno keep;
  OnOwnStack([&] {
    if (open_ && !(mode_ == WriteMode::kMapped ? MoveWindow(bytes) : WriteBuffer())) Fail(path_.view(), errno);
  });
  if (!open_) {
    UseBuffer(0);
    return;
  }
  full_ = full_ || size() + bytes >= budget_;
  if (!full_) SetBudget(budget_);
}

bool Output::MoveWindow(std::size_t bytes) {
  const std::uint64_t position = size();
  const std::uint64_t stride =
      std::min(std::clamp(position, kSmallestWindow, kLargestWindow), budget_ - std::min(budget_, position));
  const std::uint64_t start = position / kPageSize * kPageSize;
  const std::uint64_t end = std::max(file_size_ + kEnding.size(), position + stride + bytes + kPageSize);
  const File file(path_.c_str(), O_RDWR);
  if (!file || !Extend(file, end)) return false;
  const long mapping =
      syscall(SYS_mmap, nullptr, end - start, PROT_READ | PROT_WRITE, MAP_SHARED, file.descriptor(), start);
  Unmap();
  if (mapping == -1) {  // as when the program has used up its address space
    mode_ = WriteMode::kBuffered;
    UnmapHeader();
    UseBuffer(position);
    return true;
  }
  syscall(SYS_madvise, mapping, end - start, kPopulateWrite);
  window_ = reinterpret_cast<char*>(mapping);
  mapped_bytes_ = end - start;
  window_offset_ = start;
  cursor_ = window_ + (position - start);
  limit_ = window_ + mapped_bytes_ - kReserve - kEnding.size();
  return true;
}

// Fills by pwrite, so that a full disk is an error here and not SIGBUS later. The old ending is erased only once the
// new one is there, so a kill never leaves the file without one.
bool Output::Extend(const File& file, std::uint64_t size) {
  const std::size_t piece = std::min<std::uint64_t>(buffer_.size(), size - file_size_);
  std::fill_n(buffer_.begin(), piece, ' ');
  const std::uint64_t ending = size - kEnding.size();
  bool written = true;
  for (std::uint64_t offset = file_size_; written && offset < ending; offset += piece) {
    written = file.WriteAt(offset, {buffer_.data(), std::min<std::uint64_t>(piece, ending - offset)});
  }
  if (!written || !file.WriteAt(ending, kEnding) || !file.WriteAt(file_size_ - kEnding.size(), "   ")) return false;
  file_size_ = size;
  return true;
}

bool Output::WriteBuffer() {
  const std::uint64_t position = size();
  const std::size_t pending = position - window_offset_;
  std::copy(kEnding.begin(), kEnding.end(), std::fill_n(cursor_, kReserve, ' '));
  const std::string_view data(window_, pending + kReserve + kEnding.size());
  const std::uint64_t end = window_offset_ + data.size();
  const File file(path_.c_str(), O_WRONLY);
  if (!file || !file.WriteAt(window_offset_, data) || (end < file_size_ && !file.Truncate(end))) return false;
  file_size_ = end;
  UseBuffer(position);
  return true;
}

void Output::Flush() {
  if (open_ && mode_ == WriteMode::kBuffered && cursor_ != window_) MakeRoom(0);
  if (!open_ || changing_from_ == 0 || header_ != header_copy_.begin()) return;
  const KeepErrno keep;
  const std::string_view changing(header_ + changing_from_, header_copy_.size() - changing_from_);
  const File file(path_.c_str(), O_WRONLY);
  if (file) std::ignore = file.WriteAt(changing_from_, changing);
}

void Output::Close() {
  Flush();
  if (!open_) return;
  const File file(path_.c_str(), O_WRONLY);
  // Without a descriptor the file keeps its spare spaces, and is whole all the same.
  if (!EndFileAt(file, size()) && errno != EMFILE && errno != ENFILE) return Fail(path_.view(), errno);
  LetGo();
}

void Output::LetGo() {
  Unmap();
  UnmapHeader();
  changing_from_ = 0;
  UseBuffer(0);
  open_ = false;
  full_ = false;
}

void Output::Forget() {
  LetGo();
  error_ = 0;
  marked_path_.Clear();
}

void Output::Fail(std::string_view path, int error) {
  if (error_ != 0) return;
  // A forked child inherits this, so that each of a hundred workers does not say the same.
  if (std::exchange(warned_error_, error) != error) {
    Notice("cannot write ", Printable{path}, ": ", DescribeError(error), ". The program goes on, but ",
           open_ ? "the trace stops here" : "there will be no trace",
           " unless that changes. MEMTRACE_OUT sets where traces go.");
  }
  if (open_) OnOwnStack([&] { MarkIncomplete(error); });
  LetGo();
  error_ = error;
  full_ = true;
  file_size_limit_ = FileSizeLimit();
}

void Output::MarkIncomplete(int error) {
  const auto sentence = Text<256>::Of("The trace could not be written to its end: ", DescribeError(error), '.');
  // Rows still in the buffer are lost.
  const std::uint64_t position = mapped_bytes_ != 0 ? size() : window_offset_;
  if (marked_path_.empty()) {
    marked_path_ = path_;
    marked_at_ = position;
  }
  std::array<char, kReserve> row{};
  char* start = mapped_bytes_ != 0 ? cursor_ : row.data();
  char* end = EncodeRow(start, format::Row::kProblem, format::Severity::kLost, sentence.view());
  end = std::copy(kEnding.begin(), kEnding.end(), end);
  const File file(path_.c_str(), O_WRONLY);
  const auto length = static_cast<std::size_t>(end - start);
  if (file && file.Truncate(position + length)) {
    if (mapped_bytes_ == 0) std::ignore = file.WriteAt(position, {start, length});
  } else if (mapped_bytes_ != 0) {
    std::fill(end - kEnding.size(), end, ' ');  // the file keeps its old ending
  }
}

bool Output::FailureMayHavePassed(const Path& folder) const {
  if (error_ == EFBIG) return FileSizeLimit() > file_size_limit_;
  // MarkIncomplete gives back up to a window's worth. Taking that again would only keep the disk full for the program.
  struct statfs system {};
  return error_ != ENOSPC || syscall(SYS_statfs, folder.c_str(), &system) != 0 ||
         FreeBytes(system) >= kLargestWindow + (2 * kSmallestWindow);
}

void Output::Unmark() {
  // A file that failed in its preamble has been replaced by the open one.
  if (!marked_path_.empty() && marked_path_.view() != path_.view()) {
    EndFileAt(File(marked_path_.c_str(), O_WRONLY), marked_at_);
  }
  marked_path_.Clear();
}

void Output::UseBuffer(std::uint64_t offset) {
  window_ = cursor_ = buffer_.data();
  limit_ = window_ + buffer_.size() - kReserve - kEnding.size();
  window_offset_ = offset;
}

void Output::Unmap() {
  if (mapped_bytes_ != 0) syscall(SYS_munmap, window_, mapped_bytes_);
  mapped_bytes_ = 0;
}

}  // namespace memtrace::shim
