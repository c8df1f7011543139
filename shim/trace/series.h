// Keeps a process's trace files under MEMTRACE_MAX_SIZE.
#pragma once

#include <algorithm>
#include <cstdint>
#include <span>
#include <string_view>

#include "shim/base/pages.h"
#include "shim/base/text.h"

namespace memtrace::shim {

// A process's trace files on disk, and which of them to give up so that they stay under the size cap. Not thread-safe.
class Series {
 public:
  // `stem` is a path without the role, the index and ".json".
  void Begin(std::string_view stem, bool worker);

  Path Prefix() const { return Path::Of(stem_, worker_ ? ".worker" : ""); }
  Path PathOf(std::uint32_t index) const { return Path::Of(Prefix(), '.', Padded{index, 4}, ".json"); }
  std::uint32_t next_index() const { return next_index_; }
  bool empty() const { return files_.empty(); }
  Path Folder() const { return Path::Of(BeforeLast(stem_.view(), '/')); }
  bool worker() const { return worker_; }

  // Notes a new file. Its size is known once it is done.
  bool Add(std::uint64_t start_time, std::uint64_t preamble_size);
  void SetNewestSize(std::uint64_t size) { files_.back().size = size; }
  // How many events of a packed file a reader must go through one by one.
  void SetNewestWork(std::uint64_t work) { files_.back().work = work; }
  // Takes that size from the disk. False if the file is gone.
  bool MeasureNewest();
  // Readers take index 0 to mean that no event came before the file.
  void SkipFirstIndex() { next_index_ = std::max(next_index_, 1U); }

  struct Room {
    std::uint64_t bytes;
    std::uint64_t for_preambles;  // of those bytes, for preambles without their events
    std::uint64_t work;
  };
  // Cuts and removes files until they fit. `key_times` are times whose files are worth keeping whole, the most valued
  // first.
  void Shrink(const Room& room, std::span<const std::uint64_t> key_times);
  std::uint64_t Bytes() const;
  // Of the newest file, the files of these times, and the preambles without events.
  std::uint64_t BytesWorthKeeping(std::span<const std::uint64_t> key_times) const;

  // Renames the files, and overwrites `patch` at `offset` in each. False if they cannot be opened at present.
  bool ChangeRole(bool worker, std::uint64_t offset, std::string_view patch);

 private:
  struct Entry {
    std::uint32_t index;
    bool cut;
    std::uint64_t start_time;
    std::uint64_t end_time;
    std::uint64_t preamble_size;
    std::uint64_t size;
    std::uint64_t work = 0;

    // The place of the first of these times that lies in the file, or their number.
    std::size_t RankAmong(std::span<const std::uint64_t> key_times) const;
  };

  Entry* LeastValuedWhole(std::span<const std::uint64_t> key_times, std::uint64_t least_work);
  Entry* MostCrowdedPreamble();
  bool Cut(Entry& file);

  Path stem_;
  bool worker_ = false;
  std::uint32_t next_index_ = 0;
  PageVector<Entry> files_;
};

}  // namespace memtrace::shim
