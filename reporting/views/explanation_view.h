// Steps, categories and memory outside tensors, as text and as JSON.
#pragma once

#include <cstddef>
#include <nlohmann/json_fwd.hpp>
#include <string>

#include "reporting/model/report.h"
#include "reporting/util/terminal.h"

namespace memtrace {

// What goes under a holding's categories: mapped parameters, and the modules behind the activations.
std::string RenderCategoryDetail(const Holding& holding, const Terminal& terminal);
// The steps and the split of resident memory, for the main process that had the most.
std::string RenderStepsAndMemory(const Report& report, std::size_t rows, const Terminal& terminal);

void AddCategoryDetail(const Holding& holding, nlohmann::ordered_json& json);
// `json` must have the process's devices already.
void AddStepsAndMemory(const ProcessReport& process, nlohmann::ordered_json& json);

}  // namespace memtrace
