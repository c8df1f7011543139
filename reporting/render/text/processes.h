// The text report's tables for a run of several processes. Each is empty where there is only one row to show.
#pragma once

#include <cstddef>
#include <string>

#include "reporting/model/report.h"
#include "reporting/util/terminal.h"

namespace memtrace {

// Past `rows`, those that failed and the highest are kept.
std::string RenderProcesses(const Report& report, std::size_t rows, const Terminal& terminal);
std::string RenderHosts(const Report& report, std::size_t rows, const Terminal& terminal);

}  // namespace memtrace
