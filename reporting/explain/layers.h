// Names blocks by the module, operator or forward line that they belong to.
#pragma once

#include <string>
#include <string_view>

#include "reporting/sites/sites.h"

namespace memtrace {

// The class of the innermost nn.Module that was running or being built. In backward, that of the forward origin.
std::string ModuleLabel(ContextId context, Sites& sites);
// The innermost operator in the C++ stack that does more than allocate, or else the backward node.
std::string OperatorLabel(ContextId context, Sites& sites);
// The forward line of a block allocated in backward, and the site of any other.
std::string OriginLabel(ContextId context, Sites& sites);

// "aten::add" for "at::_ops::add_Tensor::call(...)". Empty for a function that is no operator's entry.
std::string OperatorOfFunction(std::string_view function);

}  // namespace memtrace
