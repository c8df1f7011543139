// What `diff` and `check` take as a run: a trace, a folder, or what `memtrace report --json` printed.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "reporting/gate/json_input.h"
#include "reporting/model/report.h"

namespace memtrace::gate {

// Fills the fields of the model that a Measurement is made from, and no others.
absl::StatusOr<Report> ParseSavedReport(const std::string& path, std::string_view text, bool with_source = true);

// Nothing if `path` is a trace or a folder, and so for OpenRun.
absl::StatusOr<std::optional<Report>> ReadIfSavedReport(const std::string& path, bool with_source);

// As a report or a baseline writes it.
Site ReadSite(const JsonValue& json);
// A list of {"site", "bytes"}.
std::vector<SiteUsage> ReadSites(const JsonValue& json);
// The shapes, dtypes, bytes and counts of a list of tensors, which may be missing.
std::vector<TensorUsage> ReadTensors(const JsonValue& json);
ThreadTiming ReadThreadTiming(const JsonValue& json);
// A count that is added to `total`, which must stay a count.
std::int64_t ReadSummand(const JsonValue& json, std::int64_t& total);

}  // namespace memtrace::gate
