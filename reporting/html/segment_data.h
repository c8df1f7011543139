// A map of CUDA segments, cut down to what can be seen.
#pragma once

#include <cstddef>
#include <nlohmann/json_fwd.hpp>

#include "reporting/html/catalog.h"
#include "reporting/model/card.h"

namespace memtrace {

// Keeps the segments with the most free bytes, up to about `most_pieces` drawn pieces. The totals stay exact.
nlohmann::json SegmentMapData(const SegmentMap& map, std::size_t most_pieces, Catalog& catalog);

}  // namespace memtrace
