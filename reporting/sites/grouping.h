// The ways in which `--group-by` adds blocks up. To add one, write its function and list it in grouping.cc.
#pragma once

#include <span>
#include <string>
#include <string_view>

#include "reporting/sites/sites.h"

namespace memtrace {

struct Grouping {
  std::string_view name;
  std::string (*label)(ContextId context, Sites& sites);
};

std::span<const Grouping> Groupings();

}  // namespace memtrace
