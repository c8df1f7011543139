// A refresh of `memtrace watch`, for programs to read.
#pragma once

#include <string>

#include "reporting/model/live.h"

namespace memtrace {

inline constexpr const char* kMetricsContentType = "text/plain; version=0.0.4; charset=utf-8";

// One object on one line.
std::string RenderJsonLine(const LiveRun& run);

// Prometheus's text format. No label holds a pid, a line or anything else that a long job has more and more of.
std::string RenderMetrics(const LiveRun& run);

}  // namespace memtrace
