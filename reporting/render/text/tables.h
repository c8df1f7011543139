// The pieces that the text report's sections are made of. Each gives whole lines.
#pragma once

#include <cstddef>
#include <string>
#include <vector>

#include "reporting/model/report.h"
#include "reporting/util/terminal.h"

namespace memtrace {

// The largest `rows` sites, or the groups or layers that were asked for, and one line for the rest.
std::string RenderHolding(const Holding& holding, std::size_t rows, const Terminal& terminal);

// `start`, then the site and as much of its source as the line has room for.
std::string RenderSiteAfter(const std::string& start, const Site& site, const Terminal& terminal);

// A table of the `rows` highest regions that allocated anything, after an empty line. Empty if there are none.
std::string RenderRegions(const std::vector<RegionUsage>& regions, const Terminal& terminal, std::size_t rows);

// Outermost first, like Python's tracebacks. With `most_frames`, only the user's frames and the innermost one.
std::string RenderStack(const Stack& stack, std::size_t indent, const Terminal& terminal, std::size_t most_frames = 0);

// Text from anywhere, made terminal-safe and wrapped. `lead` starts the first line, and the others line up after it.
std::string RenderParagraph(const std::string& lead, Ink lead_ink, const std::string& text, const Terminal& terminal);

// The first row is the heading. `align` has 'l' or 'r' for each column.
std::string RenderTable(const std::vector<std::vector<std::string>>& rows, const std::string& align,
                        const Terminal& terminal);

}  // namespace memtrace
