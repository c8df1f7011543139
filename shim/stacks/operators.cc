#include "shim/stacks/operators.h"

#include <algorithm>
#include <limits>

#include "shim/base/symbols.h"

namespace memtrace::shim {
namespace {

constexpr std::size_t kMostPlaces = 170'000;  // just below a doubling of the table
constexpr std::string_view kEntryPrefix = "_ZN2at4_ops";
constexpr std::string_view kNamespace = "aten::";

// Other operators call these for their results, so the block is the caller's.
bool OnlyAllocates(std::string_view identifier) {
  constexpr std::array<std::string_view, 5> kPrefixes = {"empty", "new_empty", "resize", "set_", "_empty"};
  return std::ranges::any_of(kPrefixes, [&](std::string_view prefix) { return identifier.starts_with(prefix); });
}

// `name` is like "_ZN2at4_ops10add_Tensor4callE...".
void AddEntry(void* entries, const char* name, Definition definition) {
  std::string_view rest = name + kEntryPrefix.size();
  const auto length = static_cast<std::size_t>(LeadingInteger(rest).value_or(0));
  rest = Tail(rest, rest.find_first_not_of("0123456789"));
  const bool redispatch = Tail(rest, length).starts_with("10redispatchE");
  if (!redispatch && !Tail(rest, length).starts_with("4callE")) return;
  static_cast<PageVector<OperatorEntry>*>(entries)->Push({reinterpret_cast<std::uintptr_t>(definition.address),
                                                          static_cast<std::uint32_t>(definition.size), redispatch,
                                                          Head(rest, length)});
}

}  // namespace

PageVector<OperatorEntry> ListOperatorEntries() {
  PageVector<OperatorEntry> entries;
  if (const void* in_library = FindNextSymbol("_ZN2at4_ops4relu4callERKNS_6TensorE")) {
    ForEachSymbol(in_library, kEntryPrefix, &entries, AddEntry);
  }
  std::ranges::sort(entries, {}, &OperatorEntry::start);
  return entries;
}

void Operators::NoteSchema(std::string_view name, std::string_view overload) {
  if (!name.starts_with(kNamespace) || overload.empty()) return;
  name.remove_prefix(kNamespace.size());
  name_lengths_.Insert(Digest().Add(Text<192>::Of(name, '_', overload).view()), name.size());
}

// Autograd passes an operator on by its `redispatch`, so the outermost of those is the operator that autograd records
// and that a dispatch mode sees: `linear` comes out as `addmm`, and the copies inside a kernel as that kernel's.
// Without autograd there is none, and the nearest is the innermost operator that does more than allocate.
//
// An operator can be handled in Python, as under a dispatch mode or in a dry run, so the search goes on past Python's
// frames. A mere `call` out there may be running a hook, so it counts only if there is nothing else.
Operators::Found Operators::Find(Slots slots, std::size_t below_python) {
  const OperatorEntry* best = nullptr;
  Found found{.name = {}, .slot = below_python / 2};
  const auto rank = [](const OperatorEntry* entry) {
    if (entry == nullptr) return 0;
    return OnlyAllocates(entry->identifier) ? 1 : (entry->redispatch ? 3 : 2);
  };
  for (std::size_t i = 0; i < slots.size(); ++i) {
    const OperatorEntry* after = std::ranges::upper_bound(entries_, *slots[i], {}, &OperatorEntry::start);
    if (after == entries_.begin() || *slots[i] - after[-1].start >= after[-1].size) continue;
    const OperatorEntry* entry = after - 1;
    if (i >= below_python && best != nullptr && !entry->redispatch) continue;
    if (rank(entry) > rank(best) || (rank(entry) == rank(best) && entry->redispatch)) {
      best = entry;
      found.slot = i;
    }
  }
  if (best == nullptr) return found;
  const std::size_t* length = name_lengths_.Find(Digest().Add(best->identifier));
  found.name.Add(kNamespace, length != nullptr ? Head(best->identifier, *length) : best->identifier);
  return found;
}

void Operators::Remember(std::uint32_t context, std::uintptr_t sp, Slots slots, std::size_t slot, std::uint16_t op) {
  if (places_.size() >= kMostPlaces) places_ = {};
  Place place{.addresses = {}, .words = {}, .op = op};
  for (std::size_t i = 0; i < place.words.size(); ++i) {
    const std::uintptr_t* witness = slots[std::clamp<std::size_t>(slot + i, 1, slots.size()) - 1];
    const std::ptrdiff_t words = witness - slots[0];
    if (words > std::numeric_limits<std::uint16_t>::max()) return;
    place.words[i] = static_cast<std::uint16_t>(words);
    place.addresses[i] = static_cast<std::uint32_t>(*witness);
  }
  std::uint64_t attempt = 0;
  while (attempt + 1 < kMostAtOnePlace && places_.Find(KeyOf(context, sp, attempt)) != nullptr) ++attempt;
  places_.Insert(KeyOf(context, sp, attempt), place);
}

}  // namespace memtrace::shim
