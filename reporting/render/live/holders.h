// What `memtrace holders` prints.
#pragma once

#include <cstddef>
#include <string>
#include <vector>

#include "reporting/model/holder_answer.h"
#include "reporting/util/terminal.h"

namespace memtrace {

// The `rows` largest holders on each device of each process that looked.
std::string RenderHolders(const std::vector<HolderAnswer>& answers, std::size_t rows, const Terminal& terminal);
std::string RenderJson(const std::vector<HolderAnswer>& answers);

}  // namespace memtrace
