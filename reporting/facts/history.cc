// A record is one byte for its type and its number of fields, then the change of time, the change of tick and the
// fields, each as a base-128 number. Trailing zeros are left out.
#include "reporting/facts/history.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cerrno>
#include <cstdlib>
#include <iterator>
#include <span>

#include "absl/strings/str_cat.h"
#include "reporting/util/files.h"

namespace memtrace {
namespace {

enum Record {
  kEnter,
  kLeave,
  kCategory,
  kDescription,
  kPreambleBegin,
  kPreambleEnd,
  kOom,
  kResident,
  kRegionBegin,
  kRegionEnd,
  kShutdown,
  kFinish
};

constexpr int kSettles = 1;  // the record is the last of an allocation or a free
constexpr int kAllocated = 2;
constexpr int kGrouped = 4;
constexpr std::size_t kMostInMemory = std::size_t{1} << 16;

using SignedWords = std::array<std::int64_t, 3>;

SignedWords Packed(const format::Description& description) { return std::bit_cast<SignedWords>(description); }
format::Description Unpacked(const std::int64_t* words) {
  return std::bit_cast<format::Description>(SignedWords{words[0], words[1], words[2]});
}

absl::Status SpoolError(int error) {
  return absl::UnavailableError(absl::StrCat(FileError("a temporary file for the timeline", error).message(),
                                             "; set TMPDIR to a folder with room"));
}

absl::Status Spool(History& history) {
  if (history.file == nullptr) {
    std::string path = TemporaryName();
    const int descriptor = mkstemp(path.data());
    if (descriptor < 0 || unlink(path.c_str()) != 0) return SpoolError(errno);
    history.file.reset(fdopen(descriptor, "w+"));
  }
  const std::string& bytes = history.newest;
  const bool written =
      history.file != nullptr && std::fwrite(bytes.data(), 1, bytes.size(), history.file.get()) == bytes.size();
  return written && std::fflush(history.file.get()) == 0 ? absl::OkStatus() : SpoolError(errno);
}

}  // namespace

void HistoryWriter::Put(int type, std::initializer_list<std::int64_t> fields) {
  if (history_ == nullptr) return;
  std::string& bytes = history_->newest;
  std::array<char, 1 + 10 * (2 + 15)> record;
  char* end = record.data();
  const auto put = [&](std::uint64_t number) {
    for (; number >= 0x80; number >>= 7) *end++ = static_cast<char>(number | 0x80);
    *end++ = static_cast<char>(number);
  };
  std::span<const std::int64_t> kept = fields;
  while (!kept.empty() && kept.back() == 0) kept = kept.first(kept.size() - 1);
  *end++ = static_cast<char>(type << 4 | static_cast<int>(kept.size()));
  put(state_.now.time - last_.time);
  put(state_.now.tick - last_.tick);
  last_ = state_.now;
  for (const std::int64_t field : kept) put(field);
  bytes.append(record.data(), end - record.data());
  if (bytes.size() < kMostInMemory) return;
  if (history_->status.ok()) history_->status = Spool(*history_);
  bytes.clear();
}

std::int64_t HistoryWriter::CategoryOf(const Block& block, Categorizer::Label label) const {
  return static_cast<std::int64_t>(categorizer_.CategoryOf(block, label));
}

void HistoryWriter::Enter(const Block& block, bool allocated, bool settles) {
  const int flags = (settles ? kSettles : 0) | (allocated ? kAllocated : 0) | (block.grouped ? kGrouped : 0);
  const SignedWords words = Packed(block.description);
  Put(kEnter, {block.index, flags, block.size, block.context, block.key, state_.now.time - block.born.time,
               block.count - 1, words[0], words[1], words[2]});
}

void HistoryWriter::Free(const Block& block) {
  const Block& rest = state_.block(block.index);
  const auto label = block.grouped ? categorizer_.LabelOf(block) : categorizer_.label_of_freed();
  Put(kLeave, {block.index, rest.count == 0 ? kSettles : 0, CategoryOf(block, label)});
  if (rest.count != 0) Enter(rest, /*allocated=*/false, /*settles=*/true);
}

void HistoryWriter::BeforeBlocksReplaced() {
  if (history_ == nullptr) return;
  state_.ForEachLive(
      [&](const Block& block) { replaced_.emplace_back(block.index, CategoryOf(block, categorizer_.LabelOf(block))); });
}

void HistoryWriter::OnPreamble(const Preamble& preamble) {
  if (history_ == nullptr) return;
  Put(kPreambleBegin);
  for (const Region& region : state_.open_regions) OnRegionBegin(region);
  for (const auto& [index, category] : std::exchange(replaced_, {})) Put(kLeave, {index, 0, category});
  if (preamble.replaces_blocks) state_.ForEachLive([&](const Block& block) { Enter(block, false, false); });
  for (const EarlierMemory& missed : preamble.missed_memory) {
    if (missed.sample.anon >= 0) Put(kResident, {missed.sample.resident(), 1, missed.time});
  }
  Put(kPreambleEnd, {preamble.replaces_blocks, preamble.gap != nullptr || preamble.after_repeats,
                     preamble.gap != nullptr ? preamble.gap->begin : repeats_begin_, preamble.after_repeats});
}

void HistoryWriter::OnDescribed(const Block& block, std::int64_t /*offset*/,
                                const format::Description& /*description*/) {
  const SignedWords words = Packed(block.description);
  Put(kDescription, {block.index, words[0], words[1], words[2]});
}

void HistoryWriter::OnOom(const OomEvent& oom) {
  const SignedWords words = Packed(oom.tensor);
  Put(kOom, {oom.ordinal, oom.time, oom.context, oom.requested, oom.live, oom.device_free, oom.in_gap, words[0],
             words[1], words[2]});
}

void HistoryWriter::OnMemory(const MemorySample& sample) {
  if (sample.anon >= 0) Put(kResident, {sample.resident()});
}

void HistoryWriter::OnRegionBegin(const Region& region) {
  if (history_ == nullptr) return;
  const auto [name, added] = name_numbers_.try_emplace(region.name, std::ssize(history_->region_names));
  if (added) history_->region_names.push_back(region.name);
  Put(kRegionBegin, {region.id, name->second, region.begin});
}

void HistoryWriter::OnRegionEnd(const Region& region) { Put(kRegionEnd, {region.id}); }
void HistoryWriter::OnShutdown() { Put(kShutdown); }

std::unique_ptr<History> HistoryWriter::Finish() {
  if (history_ == nullptr) return nullptr;
  state_.ForEachLive([&](const Block& block) {
    Put(kCategory, {block.index, 0, CategoryOf(block, categorizer_.LabelOf(block))});
  });
  Put(kFinish);
  history_->info = state_.info;
  history_->evaluations = evaluations_.Spans();
  history_->definitions = state_.definitions;
  for (ContextId id = 0; id < state_.definitions.contexts.size(); ++id) history_->phases.push_back(roles_.Of(id).phase);
  return std::move(history_);
}

absl::Status HistoryVisitor::Visit() {
  if (!history_.status.ok()) return history_.status;
  std::FILE* file = history_.file.get();
  if (file != nullptr && std::fseek(file, 0, SEEK_SET) != 0) return SpoolError(errno);
  std::size_t next = 0;
  const auto byte = [&]() -> int {
    if (file != nullptr) {
      if (const int stored = getc_unlocked(file); stored != EOF) return stored;
      next = std::ferror(std::exchange(file, nullptr)) != 0 ? history_.newest.size() : 0;
    }
    return next < history_.newest.size() ? static_cast<unsigned char>(history_.newest[next++]) : EOF;
  };
  const auto number = [&] {
    std::uint64_t value = 0;
    for (int shift = 0, part = 0x80; part >= 0x80; shift += 7) value |= std::uint64_t{(part = byte()) & 0x7FU} << shift;
    return static_cast<std::int64_t>(value);
  };
  for (int head = byte(); head != EOF; head = byte()) {
    now_.time += number();
    now_.tick += number();
    Fields fields{};
    for (int i = 0; i < (head & 0xF); ++i) fields.at(i) = number();
    Apply(head >> 4, fields);
    if (head >> 4 == kFinish) return absl::OkStatus();
  }
  return SpoolError(EIO);
}

void HistoryVisitor::Apply(int type, const Fields& n) {
  const auto index = static_cast<std::uint32_t>(n[0]);
  if (type == kPreambleBegin) return open_regions_.clear();
  if (type == kRegionBegin) return open_regions_.push_back({n[0], history_.region_names[n[1]], n[2]});
  if (type == kShutdown) return OnShutdown();
  if (type == kDescription) {
    lifetimes_[index].block.description = Unpacked(&n[1]);
    return;
  }
  if (type == kRegionEnd) {
    const auto found =
        std::find_if(open_regions_.rbegin(), open_regions_.rend(), [&](const Region& open) { return open.id == n[0]; });
    const Region region = std::move(*found);
    open_regions_.erase(std::next(found).base());
    BeforeEvent();
    return OnRegionEnd(region);
  }
  if (type == kLeave || type == kCategory) lifetimes_[index].category = static_cast<Category>(n[2]);
  if (type != kCategory) BeforeEvent();
  switch (type) {
    case kEnter: {
      const Context& context = history_.definitions.contexts[n[3]];
      const Block block{.size = n[2],
                        .key = n[4],
                        .born = {now_.time - n[5]},
                        .count = n[6] + 1,
                        .index = index,
                        .context = static_cast<ContextId>(n[3]),
                        .device = static_cast<std::int8_t>(context.device),
                        .kind = context.kind,
                        .grouped = (n[1] & kGrouped) != 0,
                        .description = Unpacked(&n[7])};
      live(block.device, block.gauge()) += block.size;
      OnBegan(lifetimes_[index] = {block, now_, ++serial_, (n[1] & kAllocated) != 0});
      break;
    }
    case kLeave:
      live(lifetimes_[index].block.device, lifetimes_[index].block.gauge()) -= lifetimes_[index].block.size;
      OnEnded(lifetimes_[index]);
      lifetimes_[index].serial = 0;
      break;
    case kPreambleEnd:
      return OnPreamble(n[0] != 0, n[1] != 0 ? std::optional(Unplayed{n[2], n[3] != 0}) : std::nullopt);
    case kOom:
      return OnOom({.ordinal = n[0],
                    .time = n[1],
                    .device = history_.definitions.contexts[n[2]].device,
                    .context = static_cast<ContextId>(n[2]),
                    .requested = n[3],
                    .live = n[4],
                    .device_free = n[5],
                    .in_gap = n[6] != 0,
                    .tensor = Unpacked(&n[7])});
    case kResident:
      return OnResident(n[1] != 0 ? Instant{n[2], now_.tick - 1} : now_, n[0], n[1] != 0);
    case kFinish:
      return OnFinish();
    default:
      return;
  }
  if ((n[1] & kSettles) != 0) OnChanged(lifetimes_[index].block);
}

}  // namespace memtrace
