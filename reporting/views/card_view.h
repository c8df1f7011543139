// CUDA's part of the text and JSON reports.
#pragma once

#include <cstddef>
#include <nlohmann/json_fwd.hpp>
#include <string>

#include "reporting/model/report.h"
#include "reporting/util/terminal.h"

namespace memtrace {

// Each adds its keys to the device's or the OOM's object, if there is anything to add.
void AddCardToJson(const DeviceUsage& device, nlohmann::ordered_json& json);
void AddCardToJson(const Oom& oom, nlohmann::ordered_json& json);

// Whole lines, with at most `rows` in each list. Empty if CUDA adds nothing.
std::string RenderCard(const DeviceUsage& device, const Terminal& terminal, std::size_t rows);
std::string RenderCard(const Oom& oom, const Terminal& terminal, std::size_t rows);

}  // namespace memtrace
