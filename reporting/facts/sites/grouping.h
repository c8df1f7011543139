// The ways in which blocks are added up under a name, as `--group-by` does. To add one, list it in grouping.cc.
#pragma once

#include <span>
#include <string>
#include <string_view>

#include "reporting/facts/sites/sites.h"

namespace memtrace {

using Labeller = std::string (*)(ContextId context, Sites& sites);

struct Grouping {
  std::string_view name;
  Labeller label;
};

std::span<const Grouping> Groupings();

// The class of the innermost nn.Module that was running or being built. In backward, that of the forward origin.
std::string ModuleLabel(ContextId context, Sites& sites);

// "aten::add" for "at::_ops::add_Tensor::call(...)". Empty for a function that is no operator's entry.
std::string OperatorOfFunction(std::string_view function);

}  // namespace memtrace
