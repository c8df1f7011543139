#include "shim/objects/holders.h"

#include <algorithm>
#include <array>
#include <tuple>
#include <utility>

#include "shim/core/growth.h"
#include "shim/core/ties.h"
#include "shim/objects/graphs.h"
#include "shim/objects/paths.h"
#include "shim/objects/roots.h"
#include "shim/objects/unreached.h"

namespace memtrace::shim {
namespace {

// In the units of WorkBudget. A look that uses up all three takes about a second.
constexpr std::uint64_t kWorkToWalk = 32'000'000;
constexpr std::uint64_t kWorkToName = 12'000'000;
constexpr std::uint64_t kWorkToAddUp = 4'000'000;

// The search stops once no more than these shares, as divisors, are without a holder: of a device's bytes, and of the
// blocks of each stack that has been growing.
constexpr std::uint64_t kUnheldBytes = 50;
constexpr std::uint32_t kUnheldBlocks = 4;

constexpr std::uint32_t Bit(Look look) { return static_cast<std::uint32_t>(look); }

const StackUsage* GrowingStackOf(const Section& section, Id context) {
  const Id stack = section.recorder().catalog().ContextOf(context).stack;
  return stack < growth->stacks.size() && growth->stacks[stack].is_growing() ? &growth->stacks[stack] : nullptr;
}

bool IsInAutocastCache(const Section& section, const Block& block) {
  const BlockTies* tied = ties->Of(section.recorder().ledger(), block);
  return tied != nullptr && tied->cached_until > ties->cache_clearings;
}

class Search {
 public:
  Search(const SafePoint& point, std::uint64_t start)
      : point_(point),
        walk_(start, WorkBudget(kWorkToWalk)),
        graphs_(walk_, point.Wants(Look::kBackward) && !point.Wants(Look::kGrowth) ? GraphFollower::Prefer::kNewest
                                                                                   : GraphFollower::Prefer::kOldest) {}

  // Returns whether it went through everything.
  bool Run() {
    const bool reached_the_end = Spread();
    ClaimForNativeOwners(/*with_pack_hooks=*/reached_the_end);
    return reached_the_end && !walk_.was_cut_short();
  }

  Walk& walk() { return walk_; }

 private:
  // Most tensors are near the user's own variables, so it goes on to the libraries and the garbage only while something
  // of interest has no holder. False if it stopped before those.
  bool Spread() {
    const PageVector<FrameView> frames = RunningFrames();
    SpreadFromOwnCode(walk_, frames);
    walk_.AddRoot({.hidden = true}, point_.result);
    if (IsEnough()) return false;
    SpreadFromLibraryFrames(walk_, frames);
    if (IsEnough() || point_.wanted == Bit(Look::kBackward)) return false;
    SpreadFromLibraries(walk_);
    if (IsEnough()) return false;
    walk_.FinishLargeContainers(/*all=*/true);
    if (IsEnough()) return false;
    walk_.StopDeferringDeques();
    Unreached unreached(walk_);
    unreached.SpreadFromOperands(frames);
    SpreadFromDryRun(walk_, frames);
    unreached.SpreadFromHeldByC();
    walk_.FinishLargeContainers(/*all=*/true);
    graphs_.Follow();
    unreached.SpreadFromCycles();
    walk_.FinishLargeContainers(/*all=*/true);
    graphs_.Follow();
    return true;
  }

  // Calls `visit(section, block)` for each block that has no holder yet.
  template <typename Visit>
  void ForEachUnheld(Visit visit) {
    const Section section;
    if (!section) return;
    Ledger& ledger = section.recorder().ledger();
    ledger.ForEachBlock([&](const Block& block) {
      if (!HasHolder(block.kind) || block.birth > walk_.start() || walk_.IsOver()) return;
      if (walk_.ClaimOf(ledger.SlotOf(block)) == nullptr) visit(section, block);
    });
  }

  // An operator with several results has made them all before the first becomes a Python object.
  [[nodiscard]] bool IsBeingReturned(const Block& block) const {
    return point_.result != nullptr && block.thread == this_thread.id && block.birth > this_thread.before_operator;
  }

  // Also true once the budget is used up.
  bool IsEnough() {
    do {
      // A block goes to a tensor over it before it goes to a graph that has saved it.
      walk_.FinishLargeContainers(/*all=*/false);
      while (walk_.OpenBoundedDeques()) walk_.FinishLargeContainers(/*all=*/false);
      graphs_.Follow();
    } while (walk_.OpenBoundedDeques());
    const bool wants_all = point_.Wants(Look::kOom) || point_.Wants(Look::kRequest);
    std::array<std::uint64_t, kDeviceCount> bytes{};
    FlatMap<std::uint64_t, std::uint32_t> counts;  // by stack
    bool enough = true;
    ForEachUnheld([&](const Section& section, const Block& block) {
      // No object holds these, and a search for one would go through the whole of every healthy program.
      if (IsBeingReturned(block) || IsInAutocastCache(section, block)) return;
      if (wants_all && format::GaugeOf(block.kind) == Gauge::kTensors) {
        const std::uint64_t unheld = bytes[DeviceIndex(block.device)] += block.size;
        enough =
            enough && unheld * kUnheldBytes <= section.recorder().ledger().TotalsOf(block.device, Gauge::kTensors).live;
      }
      const StackUsage* usage = enough ? GrowingStackOf(section, block.context) : nullptr;
      if (usage == nullptr) return;
      const std::uint32_t* before = counts.Find(reinterpret_cast<std::uintptr_t>(usage));
      const std::uint32_t unheld = before != nullptr ? *before + 1 : 1;
      counts.Insert(reinterpret_cast<std::uintptr_t>(usage), unheld);
      // One block may be an operand of the statement that is running.
      enough = unheld * kUnheldBlocks <= usage->count || (unheld == 1 && usage->count > 2);
    });
    return enough || walk_.IsOver();
  }

  void ClaimForNativeOwners(bool with_pack_hooks) {
    const Walk::NodeId autocast = walk_.AddNativeOwner(format::kAutocastRoot);
    const Walk::NodeId hook = walk_.AddNativeOwner(format::kPackHookRoot);
    ForEachUnheld([&](const Section& section, const Block& block) {
      const Ledger& ledger = section.recorder().ledger();
      const BlockTies* tied = ties->Of(ledger, block);
      const bool is_packed = with_pack_hooks && tied != nullptr && tied->packed;
      const Walk::NodeId owner = IsInAutocastCache(section, block) ? autocast : is_packed ? hook : 0;
      walk_.ClaimSlot(ledger.SlotOf(block), owner, format::Tie::kStorage);
    });
  }

  const SafePoint& point_;
  Walk walk_;
  GraphFollower graphs_;
};

// One entry for each path, context and tie. Blocks without a holder are listed only if the search was whole.
void AddUp(const Section& section, Walk& walk, const PathNamer& names, bool whole, WorkBudget& budget,
           LookResult& look) {
  Ledger& ledger = section.recorder().ledger();
  FlatMap<Digest, std::uint32_t> places;
  ledger.ForEachBlock([&](const Block& block) {
    if (!HasHolder(block.kind) || block.birth > walk.start() || !budget.Spend()) return;
    const Walk::Claim* claim = walk.ClaimOf(ledger.SlotOf(block));
    const std::uint32_t path = claim != nullptr ? names.PathOf(*claim) : 0;
    if (path == 0 && (claim != nullptr || !whole)) return;
    const format::Tie tie = claim != nullptr ? claim->tie : format::Tie::kStorage;
    const Digest key = Digest().Add(path).Add(block.context).Add(static_cast<std::uint64_t>(tie));
    const std::uint32_t* place = places.Find(key);
    if (place == nullptr && look.held.Push({path, block.context, tie, 0, 0, 0, block.birth})) {
      place = places.Insert(key, look.held.size() - 1);
    }
    if (place == nullptr) return;
    LookResult::Held& held = look.held[*place];
    held.bytes += block.size;
    ++held.count;
    held.used_bytes +=
        claim != nullptr && claim->used_bytes != 0 ? std::min(claim->used_bytes, block.size) : block.size;
    held.oldest = std::min(held.oldest, block.birth);
  });
  // A small leak must not be crowded out by a large model, nor the model by what has many small parts.
  std::ranges::sort(look.held, std::greater(), [&](const LookResult::Held& held) {
    return std::tuple(held.count > 2 && GrowingStackOf(section, held.context) != nullptr, held.bytes, held.oldest);
  });
}

}  // namespace

void LookForHolders(const SafePoint& asked) {
  SafePoint point = asked;
  point.wanted &= Bit(Look::kGrowth) | Bit(Look::kBackward) | Bit(Look::kOom) | Bit(Look::kRequest) | Bit(Look::kExit);
  LookResult look;
  {
    const Section section;
    if (!section) return;
    if (!DeservesLookAtExit(section)) point.wanted &= ~Bit(Look::kExit);
    // The traceback of an uncaught OOM still has its frames.
    if (point.Wants(Look::kExit) && growth->owes_oom_look) point.wanted |= Bit(Look::kOom);
    look.time = section.recorder().last_time();
  }
  if (point.wanted == 0) return;

  const std::uint64_t began = ReadClock();
  WorkBudget to_name(kWorkToName);
  WorkBudget to_add_up(kWorkToAddUp);
  Search search(point, look.time);
  const bool whole = search.Run();
  const PathNamer names(search.walk(), to_name, look);
  const Section section;
  if (!section) return;
  AddUp(section, search.walk(), names, whole, to_add_up, look);
  const bool cut_short = search.walk().was_cut_short() || to_name.is_used_up() || to_add_up.is_used_up();
  look.outcome = cut_short ? format::LookOutcome::kCutShort : format::LookOutcome::kWhole;
  look.reasons = point.wanted;
  look.objects = search.walk().nodes().size();
  look.duration = ReadClock() - began;
  RecordLook(section, std::move(look), search.walk().budget().spent() + to_name.spent() + to_add_up.spent());
}

}  // namespace memtrace::shim
