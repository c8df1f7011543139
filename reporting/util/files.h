// Reading files as people keep them, and writing them so that nothing is lost. Errors start with the path.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <utility>

#include "absl/status/statusor.h"

struct gzFile_s;

namespace memtrace {

// "PATH: No such file or directory". ENOENT gives a NotFound status.
absl::Status FileError(const std::string& path, int error_number);

// For a .zip or .tar file, as CI systems hand out their artifacts.
absl::Status ArchiveError(const std::string& path);

// A file's bytes, unpacked if it is gzip, and without a UTF-8 byte order mark.
class InputFile {
 public:
  static absl::StatusOr<std::unique_ptr<InputFile>> Open(const std::string& path);
  // Takes the descriptor over. `path` is for messages.
  static absl::StatusOr<std::unique_ptr<InputFile>> Adopt(const std::string& path, int descriptor);
  InputFile(const InputFile&) = delete;
  InputFile& operator=(const InputFile&) = delete;
  ~InputFile();

  // Fills `into` unless the file ends first. Gzip that is cut short or damaged ends there, and sets damaged().
  absl::StatusOr<std::size_t> Read(char* into, std::size_t size);
  // Steps back so that bytes are read afresh, as another process may be writing them. False for gzip and pipes.
  bool Unread(std::size_t size);

  [[nodiscard]] bool damaged() const { return damaged_; }
  // How far reading has got in the file as it is stored.
  [[nodiscard]] std::int64_t stored_offset() const;

 private:
  InputFile(std::string path, int descriptor) : path_(std::move(path)), descriptor_(descriptor) {}
  absl::StatusOr<std::size_t> ReadSome(char* into, std::size_t size);

  std::string path_;
  int descriptor_;
  gzFile_s* gzip_ = nullptr;  // owns the descriptor when set
  std::int64_t offset_ = 0;
  std::string held_;  // read while looking at how the file starts
  bool damaged_ = false;
};

// The whole of an InputFile. Refuses more than `max_bytes` once unpacked, without holding that much.
absl::StatusOr<std::string> ReadWholeFile(const std::string& path, std::size_t max_bytes = std::size_t{1} << 30);

// Equal text packs to equal bytes. `level` is zlib's, from 1 to 9.
std::string Gzip(std::string_view text, int level);

// Raises the limit as far as is allowed. Each traced process that is alive at the same time has a file open.
void AllowManyOpenFiles();

// An environment variable; empty if it is not set.
std::string Variable(const char* name);

// A pattern for mkstemp and mkdtemp, in TMPDIR.
std::string TemporaryName();

// A file that appears whole at Commit, or not at all. A link is followed and permissions are kept.
// A path that is not a regular file, such as /dev/stdout, is written directly.
class OutputFile {
 public:
  static absl::StatusOr<std::unique_ptr<OutputFile>> Create(const std::string& path);
  OutputFile(const OutputFile&) = delete;
  OutputFile& operator=(const OutputFile&) = delete;
  ~OutputFile();

  // Buffered. Commit reports a failure.
  void Write(std::string_view bytes) {
    buffer_.append(bytes.data(), bytes.size());
    if (buffer_.size() >= kMostBuffered) Flush();
  }
  absl::Status Commit();

 private:
  static constexpr std::size_t kMostBuffered = std::size_t{1} << 16;

  OutputFile() = default;
  void Flush();

  std::string path_;
  std::string target_;
  std::string temporary_;  // empty when writing directly
  std::string buffer_;
  int descriptor_ = -1;
  int error_ = 0;
};

absl::Status WriteFileAtomically(const std::string& path, std::string_view bytes);

// The first 4 KiB, unpacked if the file is gzipped.
absl::StatusOr<std::string> ReadHead(const std::string& path);

}  // namespace memtrace
