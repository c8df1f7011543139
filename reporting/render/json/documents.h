// The JSON documents that the commands print.
#pragma once

#include <string>
#include <vector>

#include "reporting/facts/spans.h"
#include "reporting/gate/comparison.h"
#include "reporting/gate/measurement.h"
#include "reporting/model/report.h"

namespace memtrace {

std::string RenderJson(const Report& report);
// Of `diff` and `check`.
std::string RenderJson(const gate::Comparison& comparison);
std::string RenderJson(const std::vector<SpanReport>& spans);
// Each region's own peak by device.
std::string RenderRecordedRegions(const gate::Measurement& baseline);

}  // namespace memtrace
