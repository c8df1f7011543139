// The texts of Python source files, so that a report needs nothing but the trace.
//
// People edit files while a job runs, and programs write and reload them. So a path can have several versions, and a
// frame must be quoted from the version that its code was compiled from, or not at all.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>

#include "shim/base/digest.h"
#include "shim/base/flat_map.h"
#include "shim/base/pages.h"
#include "shim/base/text.h"
#include "shim/stacks/source_text.h"

namespace memtrace::shim {

// Not thread-safe.
class Sources {
 public:
  // Versions are numbered from 1. 0 means that the right text is not known.
  using VersionId = std::uint32_t;

  // `unix_time` is when the process started, in nanoseconds.
  void SetStartTime(std::uint64_t unix_time) { start_time_ = unix_time; }

  // The file as it was when the process started, unless it was changed before it was first asked for.
  VersionId Original(const Path& path);

  // The file as it is now. 0 if it cannot be read.
  VersionId Current(const Path& path);

  // A version that differs from all others and has no text, for code that is not on disk.
  VersionId WithoutText() { return --last_without_text_; }

  // Whether Current would give the original. It keeps nothing, since it is asked of every module that is imported.
  bool IsUnchanged(const Path& path);

  // Valid until the next call of any function here. Empty if the version was not kept and is no longer on disk.
  SourceText TextOf(VersionId id, const Path& path);

 private:
  struct Stamp {
    Digest identity;  // of the file's inode, size and modification time
    std::uint64_t size;
    bool predates_start;
  };
  struct Version {
    Stamp stamp;
    int reads;
    bool kept;
    std::size_t text_start;
    std::size_t first_line;
    std::size_t line_count;
  };
  struct History {
    VersionId original;
    VersionId latest;
  };

  std::optional<Stamp> StampOf(const Path& path) const;
  bool Read(Version& version, const Path& path);
  void Drop(const Version& last_read);
  bool DiffersFromDisk(VersionId id, const Path& path) const;

  std::uint64_t start_time_ = 0;
  FlatMap<Digest, History> histories_;  // by path
  PageVector<Version> versions_;
  // Both hold the versions that are kept, followed by the one that was read last, if that is not kept.
  PageVector<char> texts_;
  PageVector<IndexedLine> lines_;
  VersionId last_without_text_ = 0;  // these count down from the largest
  VersionId passing_ = 0;            // that last one
};

}  // namespace memtrace::shim
