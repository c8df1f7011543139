#include "shim/trace/series.h"

#include <fcntl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <limits>

#include "shim/base/system.h"
#include "shim/trace/output.h"

namespace memtrace::shim {
namespace {

constexpr std::size_t kMostPreambles = 128;
constexpr std::uint64_t kNever = std::numeric_limits<std::uint64_t>::max();

}  // namespace

void Series::Begin(std::string_view stem, bool worker) {
  stem_ = Path::Of(stem);
  worker_ = worker;
  next_index_ = 0;
  files_.Clear();
}

bool Series::Add(std::uint64_t start_time, std::uint64_t preamble_size) {
  if (!files_.empty()) files_.back().end_time = start_time;
  return files_.Push({.index = next_index_++,
                      .cut = false,
                      .start_time = start_time,
                      .end_time = kNever,
                      .preamble_size = preamble_size,
                      .size = preamble_size});
}

std::size_t Series::Entry::RankAmong(std::span<const std::uint64_t> key_times) const {
  const auto holds = [this](std::uint64_t time) { return time >= start_time && time < end_time; };
  return static_cast<std::size_t>(std::ranges::find_if(key_times, holds) - key_times.begin());
}

std::uint64_t Series::Bytes() const {
  std::uint64_t bytes = 0;
  for (const Entry& file : files_) bytes += file.size;
  return bytes;
}

std::uint64_t Series::BytesWorthKeeping(std::span<const std::uint64_t> key_times) const {
  std::uint64_t bytes = 0;
  for (const Entry& file : files_) {
    if (file.cut || file.end_time == kNever || file.RankAmong(key_times) < key_times.size()) bytes += file.size;
  }
  return bytes;
}

void Series::Shrink(const Room& room, std::span<const std::uint64_t> key_times) {
  for (;;) {
    const std::uint64_t total = Bytes();
    std::uint64_t work = 0;
    std::uint64_t preamble_bytes = 0;
    std::size_t preambles = 0;
    for (const Entry& file : files_) {
      work += file.cut ? 0 : file.work;
      preamble_bytes += file.cut ? file.size : 0;
      preambles += file.cut ? 1 : 0;
    }
    const bool thin = preambles > kMostPreambles || (total > room.bytes && preamble_bytes > room.for_preambles);
    const bool fits = !thin && total <= room.bytes;
    if (fits && work <= room.work) return;
    if (Entry* whole = thin ? nullptr : LeastValuedWhole(key_times, /*least_work=*/fits ? 1 : 0)) {
      if (!Cut(*whole)) return;
    } else if (Entry* preamble = fits ? nullptr : MostCrowdedPreamble()) {
      syscall(SYS_unlink, PathOf(preamble->index).c_str());
      files_.Erase(preamble);
    } else {
      return;
    }
  }
}

// The whole file whose events matter least, and the oldest of equals. The newest file is still open, and is left out.
Series::Entry* Series::LeastValuedWhole(std::span<const std::uint64_t> key_times, std::uint64_t least_work) {
  Entry* least = nullptr;
  for (Entry& file : files_) {
    if (file.cut || &file == &files_.back() || file.work < least_work) continue;
    if (least == nullptr || file.RankAmong(key_times) > least->RankAmong(key_times)) least = &file;
  }
  return least;
}

// The preamble whose removal leaves the shortest gap. The process's first is chosen only when no other is left.
Series::Entry* Series::MostCrowdedPreamble() {
  Entry* crowded = nullptr;
  std::uint64_t shortest = kNever;
  for (std::size_t i = 0; i + 1 < files_.size(); ++i) {
    const std::uint64_t gap = i == 0 ? kNever : files_[i + 1].index - files_[i - 1].index;
    if (files_[i].cut && (crowded == nullptr || gap < shortest)) {
      crowded = &files_[i];
      shortest = gap;
    }
  }
  return crowded;
}

bool Series::Cut(Entry& file) {
  const File on_disk(PathOf(file.index).c_str(), O_WRONLY);
  if (!on_disk && (errno == EMFILE || errno == ENFILE)) return false;
  EndFileAt(on_disk, file.preamble_size);
  file.cut = true;
  file.size = file.preamble_size + Output::kEnding.size();
  return true;
}

bool Series::MeasureNewest() {
  const std::optional<struct stat> status = StatusOfFile(PathOf(files_.back().index).c_str());
  if (status) SetNewestSize(static_cast<std::uint64_t>(status->st_size));
  return status.has_value();
}

bool Series::ChangeRole(bool worker, std::uint64_t offset, std::string_view patch) {
  if (!File(PathOf(files_.back().index).c_str(), O_WRONLY)) return false;
  for (const Entry& file : files_) {
    worker_ = !worker;
    const Path before = PathOf(file.index);
    worker_ = worker;
    const File on_disk(before.c_str(), O_WRONLY);
    if (on_disk && on_disk.WriteAt(offset, patch)) syscall(SYS_rename, before.c_str(), PathOf(file.index).c_str());
  }
  return true;
}

}  // namespace memtrace::shim
