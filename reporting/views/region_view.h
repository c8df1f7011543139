// The regions' part of the text and JSON reports.
#pragma once

#include <cstddef>
#include <nlohmann/json_fwd.hpp>
#include <string>
#include <vector>

#include "reporting/model/report.h"
#include "reporting/util/terminal.h"

namespace memtrace {

// One object per name, with its devices.
nlohmann::ordered_json RegionsToJson(const std::vector<RegionUsage>& regions);
// A list of {"site", "bytes", "count"}.
nlohmann::ordered_json SpanSitesToJson(const Holding& holding);

// A table of the `rows` highest that allocated anything, after an empty line. Empty if there are none.
std::string RenderRegions(const std::vector<RegionUsage>& regions, const Terminal& terminal, std::size_t rows);

}  // namespace memtrace
