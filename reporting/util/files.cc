#include "reporting/util/files.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>
#include <zlib.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdlib>
#include <filesystem>
#include <new>
#include <system_error>

#include "absl/strings/str_cat.h"
#include "reporting/util/status.h"
#include "reporting/util/text.h"

namespace memtrace {
namespace {

constexpr std::size_t kChunk = std::size_t{1} << 16;

}  // namespace

absl::Status FileError(const std::string& path, int error_number) {
  const std::string message = path + ": " + std::generic_category().message(error_number);
  return error_number == ENOENT ? absl::NotFoundError(message) : absl::UnavailableError(message);
}

absl::Status ArchiveError(const std::string& path) {
  return absl::InvalidArgumentError(path +
                                    ": this is an archive; unpack it first, and name the folder or file that is in it");
}

absl::StatusOr<std::unique_ptr<InputFile>> InputFile::Open(const std::string& path) {
  return Adopt(path, open(path.c_str(), O_RDONLY | O_CLOEXEC));
}

absl::StatusOr<std::unique_ptr<InputFile>> InputFile::Adopt(const std::string& path, int descriptor) {
  if (descriptor < 0) return FileError(path, errno);
  std::unique_ptr<InputFile> file(new InputFile(path, descriptor));

  // A pipe cannot be peeked at, so it goes through zlib, which passes plain text on as it is.
  std::array<char, 2> magic{};
  const ssize_t peeked = pread(descriptor, magic.data(), magic.size(), 0);
  if (peeked < 0 && errno != ESPIPE) return FileError(path, errno);
  if (peeked < 0 || std::string_view(magic.data(), magic.size()) == "\x1f\x8b") {
    file->gzip_ = gzdopen(descriptor, "rb");
    if (file->gzip_ == nullptr) return FileError(path, ENOMEM);
  }

  constexpr std::size_t kTarMagicAt = 257;
  std::string start(kTarMagicAt + 5, '\0');
  MEMTRACE_ASSIGN_OR_RETURN(const std::size_t got, file->Read(start.data(), start.size()));
  start.resize(got);
  if (start.starts_with("\xff\xfe") || start.starts_with("\xfe\xff")) {
    return absl::InvalidArgumentError(path + ": the file is UTF-16; save it as UTF-8");
  }
  // The magic numbers of zip, 7z, xz, bzip2 and zstd. A tar file has its own after the first name, which ends in NULs.
  const auto starts = [&](const char* magic) { return start.starts_with(magic); };
  const bool tar = got > kTarMagicAt && start.substr(kTarMagicAt) == "ustar" && start.find('\0') < kTarMagicAt;
  if (tar ||
      std::ranges::any_of(std::array{"PK\3\4", "PK\5\6", "7z\xbc\xaf", "\3757zXZ", "BZh", "\x28\xb5\x2f\xfd"}, starts))
    return ArchiveError(path);
  if (starts("\xef\xbb\xbf")) start.erase(0, 3);
  if (!file->Unread(start.size())) file->held_ = start;
  return file;
}

InputFile::~InputFile() {
  if (gzip_ != nullptr) {
    gzclose(gzip_);
  } else {
    close(descriptor_);
  }
}

absl::StatusOr<std::size_t> InputFile::ReadSome(char* into, std::size_t size) {
  if (!held_.empty()) {
    size = held_.copy(into, size);
    held_.erase(0, size);
    return size;
  }
  if (gzip_ != nullptr) {
    const int got = gzread(gzip_, into, static_cast<unsigned>(std::min(size, kChunk)));
    if (got > 0) return static_cast<std::size_t>(got);
    int code = Z_OK;
    gzerror(gzip_, &code);
    if (code == Z_ERRNO) return FileError(path_, errno);
    damaged_ = code != Z_OK;
    return 0;
  }
  ssize_t got = 0;
  do {
    got = pread(descriptor_, into, size, offset_);
  } while (got < 0 && errno == EINTR);
  if (got < 0) return FileError(path_, errno);
  offset_ += got;
  return static_cast<std::size_t>(got);
}

absl::StatusOr<std::size_t> InputFile::Read(char* into, std::size_t size) {
  std::size_t filled = 0;
  while (filled < size) {
    MEMTRACE_ASSIGN_OR_RETURN(const std::size_t got, ReadSome(into + filled, size - filled));
    if (got == 0) break;
    filled += got;
  }
  return filled;
}

bool InputFile::Unread(std::size_t size) {
  if (gzip_ != nullptr) return false;
  offset_ -= static_cast<std::int64_t>(size);
  return true;
}

std::int64_t InputFile::stored_offset() const {
  return gzip_ != nullptr ? std::max<std::int64_t>(gzoffset(gzip_), 0) : offset_;
}

namespace {

absl::Status TooLarge(const std::string& path, std::size_t max_bytes) {
  return absl::ResourceExhaustedError(
      absl::StrCat(path, ": larger than the limit of ", FormatBytes(static_cast<std::int64_t>(max_bytes))));
}

// Gives a descriptor that can be read twice. What comes through a pipe is kept as it came, so gzip stays small.
absl::StatusOr<int> OpenRereadable(const std::string& path, std::size_t max_bytes) {
  const int source = open(path.c_str(), O_RDONLY | O_CLOEXEC);
  if (source < 0) return FileError(path, errno);
  if (lseek(source, 0, SEEK_CUR) >= 0) return source;
  const int copy = memfd_create("input", MFD_CLOEXEC);
  std::string chunk(kChunk, '\0');
  std::size_t total = 0;
  ssize_t got = 0;
  while (total <= max_bytes && (got = read(source, chunk.data(), kChunk)) > 0 && write(copy, chunk.data(), got) == got)
    total += got;
  const int error = errno;
  close(source);
  if (got == 0) return copy;
  close(copy);
  return total > max_bytes ? TooLarge(path, max_bytes) : FileError(path, error);
}

}  // namespace

absl::StatusOr<std::string> ReadWholeFile(const std::string& path, std::size_t max_bytes) {
  MEMTRACE_ASSIGN_OR_RETURN(const int descriptor, OpenRereadable(path, max_bytes));
  MEMTRACE_ASSIGN_OR_RETURN(const std::unique_ptr<InputFile> file, InputFile::Adopt(path, descriptor));
  // Past this size, the first reading only measures the file.
  constexpr std::size_t kKeptUnmeasured = std::size_t{32} << 20;
  std::string text;
  std::string chunk(kChunk, '\0');
  std::size_t size = 0;
  for (std::size_t got = kChunk; got == kChunk; size += got) {
    MEMTRACE_ASSIGN_OR_RETURN(got, file->Read(chunk.data(), kChunk));
    if (size + got > max_bytes) return TooLarge(path, max_bytes);
    if (size < kKeptUnmeasured) text.append(chunk, 0, got);
  }
  if (file->damaged()) return absl::DataLossError(path + ": the gzip data is cut short or damaged");
  if (size == text.size()) return text;
  lseek(descriptor, 0, SEEK_SET);
  MEMTRACE_ASSIGN_OR_RETURN(const std::unique_ptr<InputFile> again, InputFile::Adopt(path, dup(descriptor)));
  text.resize(size);
  MEMTRACE_ASSIGN_OR_RETURN(size, again->Read(text.data(), size));
  text.resize(size);
  return text;
}

// With room for the whole output, zlib can fail only for lack of memory.
std::string Gzip(std::string_view text, int level) {
  constexpr int kGzipWindow = 15 + 16;
  z_stream stream{};
  if (deflateInit2(&stream, level, Z_DEFLATED, kGzipWindow, 8, Z_DEFAULT_STRATEGY) != Z_OK) throw std::bad_alloc();
  std::string packed(deflateBound(&stream, text.size()), '\0');
  stream.next_in = reinterpret_cast<Bytef*>(const_cast<char*>(text.data()));
  stream.avail_in = text.size();
  stream.next_out = reinterpret_cast<Bytef*>(packed.data());
  stream.avail_out = packed.size();
  deflate(&stream, Z_FINISH);
  packed.resize(stream.total_out);
  deflateEnd(&stream);
  return packed;
}

void AllowManyOpenFiles() {
  if (rlimit limit{}; getrlimit(RLIMIT_NOFILE, &limit) == 0) {
    limit.rlim_cur = limit.rlim_max;
    setrlimit(RLIMIT_NOFILE, &limit);
  }
}

std::string Variable(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

std::string TemporaryName() { return (Variable("TMPDIR").empty() ? "/tmp" : Variable("TMPDIR")) + "/memtrace-XXXXXX"; }

absl::StatusOr<std::unique_ptr<OutputFile>> OutputFile::Create(const std::string& path) {
  std::unique_ptr<OutputFile> file(new OutputFile);
  file->path_ = path;
  struct stat existing {};
  const bool exists = stat(path.c_str(), &existing) == 0;
  // /dev/stdout may lead to a regular file that the shell holds open, which a rename would take from under it.
  const bool names_descriptor =
      path.starts_with("/dev/std") || path.starts_with("/dev/fd/") || path.starts_with("/proc/");
  if (exists && (!S_ISREG(existing.st_mode) || names_descriptor)) {
    file->descriptor_ = open(path.c_str(), O_WRONLY | O_APPEND | O_CLOEXEC);
    if (file->descriptor_ < 0) return FileError(path, errno);
    return file;
  }
  std::error_code error;
  file->target_ = exists ? std::filesystem::canonical(path, error).string() : path;
  if (error) return FileError(path, error.value());
  for (int attempt = 0; file->descriptor_ < 0; ++attempt) {
    const std::string temporary =
        std::filesystem::path(file->target_).replace_filename(absl::StrCat(".memtrace-", getpid(), "-", attempt));
    file->descriptor_ = open(temporary.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    if (file->descriptor_ < 0 && errno != EEXIST) return FileError(path, errno);
    file->temporary_ = temporary;
  }
  if (exists) fchmod(file->descriptor_, existing.st_mode & 0777);
  return file;
}

OutputFile::~OutputFile() {
  if (descriptor_ >= 0) close(descriptor_);
  if (descriptor_ >= 0 && !temporary_.empty()) unlink(temporary_.c_str());
}

void OutputFile::Flush() {
  for (std::string_view left = buffer_; !left.empty() && error_ == 0;) {
    const ssize_t written = write(descriptor_, left.data(), left.size());
    if (written >= 0) {
      left.remove_prefix(static_cast<std::size_t>(written));
    } else if (errno != EINTR) {
      error_ = errno;
    }
  }
  buffer_.clear();
}

absl::Status OutputFile::Commit() {
  Flush();
  if (error_ == 0 && !temporary_.empty()) {
    if (fsync(descriptor_) != 0 || rename(temporary_.c_str(), target_.c_str()) != 0) {
      error_ = errno;
    } else {
      temporary_.clear();
    }
  }
  return error_ == 0 ? absl::OkStatus() : FileError(path_, error_);
}

absl::Status WriteFileAtomically(const std::string& path, std::string_view bytes) {
  MEMTRACE_ASSIGN_OR_RETURN(const std::unique_ptr<OutputFile> file, OutputFile::Create(path));
  file->Write(bytes);
  return file->Commit();
}

absl::StatusOr<std::string> ReadHead(const std::string& path) {
  MEMTRACE_ASSIGN_OR_RETURN(const std::unique_ptr<InputFile> file, InputFile::Open(path));
  std::string head(4096, '\0');
  MEMTRACE_ASSIGN_OR_RETURN(const std::size_t size, file->Read(head.data(), head.size()));
  head.resize(size);
  return head;
}

}  // namespace memtrace
