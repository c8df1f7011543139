// A map of CUDA segments, cut down to what can be seen.
#pragma once

#include <cstddef>

#include "reporting/model/card.h"
#include "reporting/render/html/catalog.h"

namespace memtrace {

// Keeps the segments with the most free bytes, up to about `most_pieces` drawn pieces. The totals stay exact.
Json SegmentMapData(const SegmentMap& map, std::size_t most_pieces, Catalog& catalog);

}  // namespace memtrace
