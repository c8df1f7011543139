// The part of RowPlayer that carries a replay from one file into the next.
#include <algorithm>

#include "reporting/replay/row_player.h"

namespace memtrace {
namespace {

using format::Row;

std::int64_t Count(std::int64_t number) { return std::clamp<std::int64_t>(number, 0, kMaxCount); }

Counts Missed(const Counts& written, const Counts& read) {
  return {Count(written.events - read.events), Count(written.backward_calls - read.backward_calls),
          Count(written.step_marks - read.step_marks), Count(written.ooms - read.ooms)};
}

}  // namespace

void RowPlayer::BeginFile(std::int64_t index, Nanos time) {
  opening_ = {.file_index = index};
  in_opening_ = true;
  clock_ = time;
}

bool RowPlayer::Collect(const RawRow& row) {
  const Fields& n = row.numbers;
  const auto keep = [&](std::size_t fields) {
    if (row.Has(fields)) std::copy_n(n.begin(), fields, opening_.rows.emplace_back().begin());
    return row.Has(fields);
  };
  switch (static_cast<Row>(n[0])) {
    case Row::kSaved:
      return keep(3);
    case Row::kParameter:
      return keep(4);
    case Row::kTotals:
    case Row::kLiveGroup:
      return keep(8);
    case Row::kLive:
    case Row::kEarlierOom:
      return keep(9);
    case Row::kCounts:
      opening_.counts = {Count(n[1]), Count(n[2]), Count(n[3]), Count(n[4])};
      return row.Has(5);
    case Row::kOpenRegion:
      opening_.regions.push_back({n[1], row.texts[2], Before(n[3])});
      return row.Has(4, 0b100);
    case Row::kEarlierMemory:
      opening_.memory.push_back({Before(n[1]), std::clamp<std::int64_t>(n[11], 0, kMaxBytes), SampleIn(n)});
      return row.Has(12);
    case Row::kOpened:
      return Open();
    case Row::kThread:
      return ApplyRare(row);
    default:
      // No event comes before the opening's end.
      return n[0] == 0 || n[0] > static_cast<std::int64_t>(Row::kDeviceMemory);
  }
}

bool RowPlayer::Load(const std::int64_t* n) {
  const bool group = static_cast<Row>(n[0]) == Row::kLiveGroup;
  const ContextId context = definitions_.FindContext(n[3]);
  const ContextId saved_at = group ? 0 : definitions_.FindContext(n[8]);
  if (context == IdMap::kAbsent || saved_at == IdMap::kAbsent || (group && (n[5] < 1 || n[5] > kMaxBytes)))
    return false;
  Block* block = blocks_.Place(n[1], group, n[2], context);
  if (block == nullptr) return false;
  block->born.time = Before(n[4]);
  block->youngest = Before(group ? n[7] : n[4]);
  block->marks = static_cast<std::uint8_t>(n[6]);
  block->saved_at = saved_at;
  block->count = group ? n[5] : 1;
  block->thread = group ? 0 : static_cast<std::int32_t>(n[5]);
  block->key = group ? 0 : n[7];
  blocks_.Add(*block, /*allocation=*/false);
  return true;
}

bool RowPlayer::Open() {
  PendingOpening opening = std::exchange(opening_, {});
  const Counts& read = state_.counts;
  const bool first_of_series = !opened_any_ && opening.file_index == 0;
  // Backward calls are left out: on several threads at once, the writer may count them otherwise.
  const bool gap = !first_of_series && (opening.counts.events != read.events || opening.counts.ooms != read.ooms ||
                                        opening.counts.step_marks != read.step_marks);
  // One opening's groups mean nothing to the next file.
  const bool reload = gap || !in_step_ || blocks_.has_groups();
  std::erase_if(opening.memory, [&](const EarlierMemory& memory) { return !gap || memory.time <= state_.now.time; });
  std::ranges::sort(opening.memory, {}, &EarlierMemory::time);
  if (gap) {
    state_.gaps.push_back({state_.now.time, std::max(state_.now.time, clock_), Missed(opening.counts, read)});
    state_.backward_depth = 0;
  }
  state_.now.time = std::max(state_.now.time, clock_);
  state_.counts = opening.counts;
  state_.open_regions = opening.regions;
  in_opening_ = false;
  opened_any_ = in_step_ = true;
  if (reload) {
    Tell(&Observer::OnReloading);
    ++state_.now.tick;
    blocks_.RemoveAll();
  }

  // Totals come first, so that a peak keeps the time at which it was first reached.
  bool sound = true;
  const auto each = [&](Row type, auto apply) {
    for (const auto& n : opening.rows) sound = sound && (static_cast<Row>(n[0]) != type || apply(n.data()));
  };
  each(Row::kTotals, [&](const std::int64_t* n) { return AdoptTotals(n); });
  for (const Row type : {Row::kLive, Row::kLiveGroup}) {
    each(type, [&](const std::int64_t* n) { return !reload || Load(n); });
  }
  Tell(&Observer::OnOpening, Opening{opening.file_index, reload, gap ? &state_.gaps.back() : nullptr, opening.memory});
  each(Row::kEarlierOom, [&](const std::int64_t* n) { return n[8] > 0 && OutOfMemory(n + 2, Before(n[1]), n[8]); });
  for (const Row type : {Row::kSaved, Row::kParameter}) {
    each(type, [&](const std::int64_t* n) { return Mark(n); });
  }
  return sound;
}

}  // namespace memtrace
