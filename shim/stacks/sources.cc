#include "shim/stacks/sources.h"

#include "format/own_code.h"
#include "shim/base/clock.h"
#include "shim/base/system.h"

namespace memtrace::shim {
namespace {

constexpr std::size_t kLargestFile = 16 << 20;
constexpr std::size_t kMostKept = 32 << 20;
// The user's own files are kept from the first reading, since they are the ones that get edited. Any other is kept once
// it has been read this often, so that the time spent reading grows no faster than the files do.
constexpr int kReadsBeforeKeeping = 16;

bool IsOwn(const Path& path) { return format::OriginOfSource(path.view(), {}).ownership == format::Ownership::kOwn; }

std::uint64_t Nanoseconds(const timespec& time) { return (time.tv_sec * kSecond) + time.tv_nsec; }

Digest KeyOf(const Path& path) { return Digest().Add(path.view()); }

}  // namespace

std::optional<Sources::Stamp> Sources::StampOf(const Path& path) const {
  const std::optional<struct stat> status = path.view().starts_with('/') ? StatusOfFile(path.c_str()) : std::nullopt;
  if (!status) return std::nullopt;
  // A time in the future comes from another machine's clock, and is no sign of an edit.
  const auto is_since_start = [this](const timespec& time) {
    return Nanoseconds(time) > start_time_ && Nanoseconds(time) <= ReadClock(CLOCK_REALTIME);
  };
  // The time of the last change of status also shows an older file that was moved into place. It means nothing for
  // installed files, which get a new one whenever an installer links them into another environment.
  const bool changed = is_since_start(status->st_mtim) || (is_since_start(status->st_ctim) && IsOwn(path));
  const auto size = static_cast<std::uint64_t>(status->st_size);
  return Stamp{Digest().Add(status->st_ino).Add(size).Add(Nanoseconds(status->st_mtim)), size, !changed};
}

bool Sources::IsUnchanged(const Path& path) {
  const std::optional<Stamp> stamp = StampOf(path);
  const History* history = histories_.Find(KeyOf(path));
  if (history == nullptr) return !stamp || stamp->predates_start;
  return stamp && history->original != 0 && versions_[history->original - 1].stamp.identity == stamp->identity;
}

Sources::VersionId Sources::Original(const Path& path) {
  if (histories_.Find(KeyOf(path)) == nullptr) Current(path);
  const History* history = histories_.Find(KeyOf(path));
  return history != nullptr ? history->original : 0;
}

Sources::VersionId Sources::Current(const Path& path) {
  const std::optional<Stamp> stamp = StampOf(path);
  if (!stamp) return 0;
  const History* known = histories_.Find(KeyOf(path));
  History history = known != nullptr ? *known : History{};
  if (history.latest != 0 && versions_[history.latest - 1].stamp.identity == stamp->identity &&
      !DiffersFromDisk(history.latest, path)) {
    return history.latest;
  }
  if (!versions_.Push({*stamp, 0, false, 0, 0, 0})) return 0;
  history.latest = static_cast<VersionId>(versions_.size());
  if (known == nullptr && stamp->predates_start) history.original = history.latest;
  histories_.Insert(KeyOf(path), history);
  if (IsOwn(path)) TextOf(history.latest, path);
  return history.latest;
}

// A program can write a file twice within one tick of the file system's clock, and leave the stamp as it was.
bool Sources::DiffersFromDisk(VersionId id, const Path& path) const {
  const Version& version = versions_[id - 1];
  PageVector<char> text;
  if (!version.kept || version.stamp.predates_start || !AppendFile(path.c_str(), kLargestFile, text)) return false;
  const std::string_view kept(texts_.begin() + version.text_start, version.stamp.size);
  return std::string_view(text.begin(), text.size()) != kept;
}

SourceText Sources::TextOf(VersionId id, const Path& path) {
  if (id == 0 || id > versions_.size()) return {};
  Version& version = versions_[id - 1];
  if (!version.kept && id != passing_) {
    if (passing_ != 0) Drop(versions_[std::exchange(passing_, 0) - 1]);
    if (!Read(version, path)) {
      Drop(version);
      return {};
    }
    version.kept = (++version.reads >= kReadsBeforeKeeping || IsOwn(path)) && texts_.size() <= kMostKept;
    if (!version.kept) passing_ = id;
  }
  return {{texts_.begin() + version.text_start, version.stamp.size},
          {lines_.begin() + version.first_line, version.line_count}};
}

// Appends the file's text and lines. False if it cannot be read, or is no longer this version.
bool Sources::Read(Version& version, const Path& path) {
  version.text_start = texts_.size();
  version.first_line = lines_.size();
  const std::optional<Stamp> now = StampOf(path);
  if (!now || now->identity != version.stamp.identity || !AppendFile(path.c_str(), kLargestFile, texts_)) return false;
  const std::string_view text(texts_.begin() + version.text_start, texts_.end());
  if (text.size() != version.stamp.size || !IndexLines(text, lines_)) return false;
  version.line_count = lines_.size() - version.first_line;
  return true;
}

void Sources::Drop(const Version& last_read) {
  texts_.Truncate(last_read.text_start);
  lines_.Truncate(last_read.first_line);
}

}  // namespace memtrace::shim
