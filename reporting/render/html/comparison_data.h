// A comparison as the page's script reads it.
#pragma once

#include <string>

#include "reporting/gate/comparison.h"
#include "reporting/render/json/values.h"

namespace memtrace {

// `inputs` names what was compared.
Json ComparisonData(const gate::Comparison& comparison, const std::string& inputs);

}  // namespace memtrace
