// The ways in which blocks are added up under a name, as `--group-by` does. To add one, list it in grouping.cc.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "reporting/facts/sites/sites.h"
#include "reporting/facts/tensors.h"
#include "reporting/model/report.h"

namespace memtrace {

struct Grouping {
  std::string_view name;
  std::vector<GroupUsage> (*groups)(std::span<const Part> parts, Sites& sites);  // a label may come several times
};

inline constexpr std::string_view kByLayer = "layer";

std::span<const Grouping> Groupings();

// By the class of each block's layer.
std::vector<GroupUsage> ByModuleClass(std::span<const Part> parts, Sites& sites);

// "aten::add" for "at::_ops::add_Tensor::call(...)". Empty for a function that is no operator's entry.
std::string OperatorOfFunction(std::string_view function);

}  // namespace memtrace
