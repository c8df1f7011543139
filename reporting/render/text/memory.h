// The text report's lines on categories, steps and memory outside tensors.
#pragma once

#include <cstddef>
#include <string>

#include "reporting/model/report.h"
#include "reporting/util/terminal.h"

namespace memtrace {

// What goes under a holding's categories: the modules behind the activations.
std::string RenderCategoryDetail(const Holding& holding, const Terminal& terminal);
// The steps and the split of resident memory, for the main process that had the most.
std::string RenderStepsAndMemory(const Report& report, std::size_t rows, const Terminal& terminal);

}  // namespace memtrace
