#include "shim/stacks/known_walks.h"

#include <algorithm>
#include <span>

namespace memtrace::shim {
namespace {

constexpr std::size_t kMostWords = 1 << 19;
// One line can reach an allocation by several ways that are equally deep.
constexpr std::uint32_t kMostAtOnePlace = 16;
constexpr int kPlaceBits = 16;
constexpr std::uint64_t kPlaceMask = (1U << kPlaceBits) - 1;

Digest KeyOf(Digest hint, Registers from) { return hint.Add(from.ip).Add(from.sp); }

[[gnu::no_sanitize("address", "thread")]] bool AreOnStack(std::span<const std::uint64_t> words, std::uintptr_t sp) {
  const auto* stack = reinterpret_cast<const std::uintptr_t*>(sp);
  std::size_t same = 0;
  while (same < words.size() && stack[words[same] & kPlaceMask] == words[same] >> kPlaceBits) ++same;
  return same == words.size();
}

}  // namespace

const Digest* KnownWalks::Recall(const Digest& hint, Registers from, std::uintptr_t top) {
  const std::uint32_t* latest = top - from.sp <= kLargestStack ? latest_.Find(KeyOf(hint, from)) : nullptr;
  for (std::uint32_t link = latest != nullptr ? *latest : 0; link != 0; link = walks_[link - 1].earlier) {
    const Walk& walk = walks_[link - 1];
    if (walk.end <= top && (walk.bp == 0 || walk.bp == from.bp) &&
        AreOnStack({words_.begin() + walk.first_word, walk.word_count}, from.sp)) {
      return &walk.digest;
    }
  }
  return nullptr;
}

void KnownWalks::Remember(const Digest& hint, Registers from, const NativeStack& stack) {
  if (words_.size() + walks_.size() >= kMostWords) *this = {};
  const Digest key = KeyOf(hint, from);
  Walk walk{stack.digest, 0, from.sp, static_cast<std::uint32_t>(words_.size()), 0, 0, 0};
  if (const std::uint32_t* latest = latest_.Find(key)) {
    walk.earlier = *latest;
    walk.rank = walks_[*latest - 1].rank + 1;
    if (walk.rank == kMostAtOnePlace) return;
  }
  bool fits = true;
  const bool uses_bp = ForEachWordRead(from, stack, [&](std::uintptr_t address, std::uintptr_t value) {
    const std::uint64_t place = (address - from.sp) / sizeof address;
    fits = fits && address % sizeof address == 0 && place <= kPlaceMask &&
           (value << kPlaceBits) >> kPlaceBits == value && words_.Push(value << kPlaceBits | place);
    walk.end = std::max(walk.end, address + sizeof address);
    ++walk.word_count;
  });
  walk.bp = uses_bp ? from.bp : 0;
  if (!fits || !walks_.Push(walk)) return words_.Truncate(walk.first_word);
  latest_.Insert(key, static_cast<std::uint32_t>(walks_.size()));
}

}  // namespace memtrace::shim
