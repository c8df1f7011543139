#include "reporting/replay/row_player.h"

#include <algorithm>

namespace memtrace {
namespace {

using format::Row;

constexpr Nanos kLatestTime = Nanos{1} << 62;

constexpr std::int64_t Number(Row row) { return static_cast<std::int64_t>(row); }

// A figure that may be -1 for "not known".
std::int64_t Measured(std::int64_t bytes) { return std::clamp<std::int64_t>(bytes, -1, kMaxBytes); }

}  // namespace

MemorySample RowPlayer::SampleIn(const Fields& fields) {
  const auto at = [&](std::size_t i) { return Measured(fields[i]); };
  return {at(2), at(3), at(4), at(5), at(6), at(7), at(8), at(9), at(10)};
}

inline bool RowPlayer::PassTime(std::int64_t dt) {
  if (dt < -clock_ || dt > kLatestTime - clock_) return false;
  clock_ += dt;
  state_.now.time = std::max(state_.now.time, clock_);
  return true;
}

Nanos RowPlayer::Before(std::int64_t age) const { return clock_ - std::clamp<Nanos>(age, 0, clock_ / 1000) * 1000; }

// These two are nearly all of a trace. Flattened, they make no call but the observers'.
[[gnu::flatten, gnu::always_inline]] inline bool RowPlayer::Allocate(const RawRow& row) {
  const Fields& n = row.numbers;
  if (!row.Has(5) || !PassTime(n[1])) return false;
  const ContextId context = definitions_.FindContext(n[4]);
  if (context == IdMap::kAbsent) return false;
  ++state_.now.tick;
  Block* block = blocks_.Place(n[2], /*group=*/false, n[3], context);
  if (block == nullptr) return false;
  if (row.size > 5) block->key = n[5];
  blocks_.Add(*block, /*allocation=*/true);
  ++state_.counts.events;
  ++state_.context_allocations[context];
  if (block->is_tensor()) state_.last_context = context;
  Tell(&Observer::OnAlloc, *block);
  return true;
}

[[gnu::flatten, gnu::always_inline]] inline bool RowPlayer::Free(const RawRow& row) {
  Block* live = row.Has(3) ? blocks_.FindSlot(row.numbers[2]) : nullptr;
  if (live == nullptr || !PassTime(row.numbers[1])) return false;
  ++state_.counts.events;
  Block block = *live;
  block.freed = {state_.now.time, ++state_.now.tick};
  blocks_.Remove(*live);
  Tell(&Observer::OnFree, block);
  blocks_.Keep(block);
  return true;
}

bool RowPlayer::Apply(const RawRow& row) {
  if (!row.Has(1)) return false;
  const std::int64_t type = row.numbers[0];
  bool applied = false;
  if (!in_opening_ && type == Number(Row::kAlloc)) {
    applied = Allocate(row);
  } else if (!in_opening_ && type == Number(Row::kFree)) {
    applied = Free(row);
  } else if (type >= Number(Row::kFile) && type <= Number(Row::kProblem)) {
    applied = definitions_.Apply(row);
  } else if (type < 0 || type > Number(Row::kOpened)) {
    applied = true;
  } else {
    applied = in_opening_ ? Collect(row) : ApplyRare(row);
  }
  in_step_ = in_step_ && applied;
  return applied;
}

bool RowPlayer::FreeFromGroup(const Fields& n) {
  Block* group = blocks_.FindGroup(n[4]);
  if (group == nullptr || n[3] < 0 || n[3] > group->size || !PassTime(n[1])) return false;
  ++state_.now.tick;
  ++state_.counts.events;
  Block block = blocks_.RemoveFrom(*group, n[3]);
  block.freed = state_.now;
  Tell(&Observer::OnFree, block);
  blocks_.Keep(block);
  return true;
}

bool RowPlayer::ApplyRare(const RawRow& row) {
  const Fields& n = row.numbers;
  switch (static_cast<Row>(n[0])) {
    case Row::kThread:
      if (!row.Has(2)) return false;
      state_.thread = static_cast<std::int32_t>(n[1]);
      return true;
    case Row::kSaved:
      return row.Has(3) && Mark(n.data());
    case Row::kParameter:
      return row.Has(4) && Mark(n.data());
    case Row::kFreeFromGroup:
      // A replay that had no gap knows the block itself.
      return row.Has(5) && (blocks_.FindSlot(n[2]) != nullptr ? Free(row) : FreeFromGroup(n));
    case Row::kCarry:
      if (!row.Has(3) || definitions_.FindContext(n[1]) == IdMap::kAbsent) return false;
      Tell(&Observer::OnCarry, definitions_.FindContext(n[1]), clock_ - Before(n[2]));
      return true;
    case Row::kBackwardBegin:
    case Row::kBackwardEnd:
      return Backward(row);
    case Row::kOom:
      if (!row.Has(8) || !PassTime(n[1])) return false;
      ++state_.counts.ooms;
      return OutOfMemory(&n[2], state_.now.time, /*occurred=*/0);
    case Row::kMemory:
      if (!row.Has(11) || !PassTime(n[1])) return false;
      Tell(&Observer::OnMemory, SampleIn(n));
      return true;
    case Row::kStep:
      if (!row.Has(2) || !PassTime(n[1])) return false;
      ++state_.counts.step_marks;
      Tell(&Observer::OnStepMark);
      return true;
    case Row::kRegionBegin:
    case Row::kRegionEnd:
    case Row::kRegionPeak:
      return Span(row);
    case Row::kShutdown:
      if (!row.Has(2) || !PassTime(n[1])) return false;
      state_.shutting_down = true;
      Tell(&Observer::OnShutdown);
      return true;
    case Row::kExit:
      if (!row.Has(4) || !PassTime(n[1])) return false;
      state_.exit = {n[2], n[3] == 0 ? format::ExitWay::kExit : format::ExitWay::kImmediate};
      return true;
    case Row::kDeviceMemory:
      if (!row.Has(5) || !IsDevice(n[2]) || !PassTime(n[1])) return false;
      Tell(&Observer::OnDeviceMemory, static_cast<int>(n[2]), Measured(n[3]), Measured(n[4]));
      return true;
    case Row::kTotals:
      return row.Has(8) && AdoptTotals(n.data());
    default:
      return true;
  }
}

bool RowPlayer::Mark(const std::int64_t* n) {
  Block* block = blocks_.FindSlot(n[1]);
  if (block == nullptr) return true;
  if (n[0] == Number(Row::kParameter)) {
    block->marks |= format::kMarkParameter;
    const std::int64_t offset = std::clamp<std::int64_t>(n[2], 0, block->size);
    Tell(&Observer::OnParameter, *block, offset, std::clamp<std::int64_t>(n[3], 0, block->size - offset));
    return true;
  }
  const ContextId context = definitions_.FindContext(n[2]);
  if (context == IdMap::kAbsent) return false;
  block->marks |= format::kMarkSaved;
  block->saved_at = context;
  Tell(&Observer::OnSaved, *block);
  return true;
}

bool RowPlayer::Backward(const RawRow& row) {
  if (!row.Has(2) || !PassTime(row.numbers[1])) return false;
  if (row.numbers[0] == Number(Row::kBackwardEnd)) {
    state_.backward_depth = std::max(state_.backward_depth - 1, 0);
    Tell(&Observer::OnBackwardEnd);
    return true;
  }
  const ContextId context = row.Has(3) ? definitions_.FindContext(row.numbers[2]) : IdMap::kAbsent;
  if (context == IdMap::kAbsent) return false;
  if (state_.backward_depth++ == 0) ++state_.counts.backward_calls;
  Tell(&Observer::OnBackwardBegin, context);
  return true;
}

bool RowPlayer::OutOfMemory(const std::int64_t* fields, Nanos time, std::int64_t occurred) {
  const ContextId context = definitions_.FindContext(fields[0]);
  if (context == IdMap::kAbsent) return false;
  const bool in_gap = occurred > 0;
  std::int64_t& told = ooms_told_[{context, fields[1]}];
  const std::int64_t repeats = in_gap ? std::min(occurred, kMaxCount) - told : 1;
  if (repeats <= 0) return true;
  told += repeats;
  if (!in_gap) state_.last_context = context;
  Tell(&Observer::OnOom, OomEvent{.ordinal = oom_ordinal_++,
                                  .time = time,
                                  .device = state_.context(context).device,
                                  .context = context,
                                  .requested = std::max<std::int64_t>(fields[1], 0),
                                  .live = std::clamp<std::int64_t>(fields[2], 0, kMaxBytes),
                                  .cause = fields[3] == 1 ? format::OomCause::kLimit : format::OomCause::kAllocator,
                                  .reserved = Measured(fields[4]),
                                  .device_free = Measured(fields[5]),
                                  .repeats = repeats,
                                  .in_gap = in_gap});
  return true;
}

bool RowPlayer::Span(const RawRow& row) {
  const Fields& n = row.numbers;
  std::vector<Region>& open = state_.open_regions;
  if (n[0] == Number(Row::kRegionBegin)) {
    if (!row.Has(4, 0b1000) || !PassTime(n[1])) return false;
    open.push_back({n[2], row.texts[3], state_.now.time});
    Tell(&Observer::OnRegionBegin, open.back());
    return true;
  }
  const bool ends = n[0] == Number(Row::kRegionEnd);
  if (!(ends ? row.Has(3) && PassTime(n[1]) : row.Has(5) && IsDevice(n[2]))) return false;
  const std::int64_t id = ends ? n[2] : n[1];
  const auto found = std::find_if(open.rbegin(), open.rend(), [&](const Region& region) { return region.id == id; });
  if (found == open.rend()) return true;
  if (ends) {
    const Region region = std::move(*found);
    open.erase(std::next(found).base());
    Tell(&Observer::OnRegionEnd, region);
  } else {
    Tell(&Observer::OnRegionPeak, *found, static_cast<int>(n[2]), Measured(n[3]), Measured(n[4]),
         row.Has(6) ? Measured(n[5]) : -1);
  }
  return true;
}

bool RowPlayer::AdoptTotals(const std::int64_t* n) {
  if (!IsDevice(n[1]) || n[2] < 0 || n[4] > kMaxBytes) return false;
  if (n[2] >= static_cast<std::int64_t>(format::kGaugeCount)) return true;
  blocks_.AdoptTotals(
      static_cast<int>(n[1]), static_cast<format::Gauge>(n[2]),
      {.peak = n[4], .peak_time = Before(n[5]), .allocations = std::min(n[6], kMaxCount), .allocated_bytes = n[7]});
  return true;
}

void RowPlayer::End() { Tell(&Observer::OnEnd); }

}  // namespace memtrace
