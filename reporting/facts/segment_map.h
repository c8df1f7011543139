// From a card's live segments and blocks to the map of where its memory is free.
#pragma once

#include <optional>
#include <vector>

#include "format/segments.h"
#include "reporting/facts/sites/sites.h"
#include "reporting/facts/snapshot.h"
#include "reporting/model/card.h"
#include "reporting/replay/process_state.h"

namespace memtrace {

// Each by address.
struct Layout {
  std::vector<format::Extent> segments;
  std::vector<format::Extent> blocks;
};

// Absent if there is no segment, or some blocks are known only as a sum, or lie outside the segments.
std::optional<Layout> LayoutOf(const ProcessState& state, const Snapshot& segments, const Snapshot& blocks);

// `own_pool` is that of the refused request, if there is one.
SegmentMap MapSegments(Layout layout, Sites& sites, const format::PoolId& own_pool = {});

}  // namespace memtrace
