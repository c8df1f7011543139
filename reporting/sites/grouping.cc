#include "reporting/sites/grouping.h"

#include <array>

#include "reporting/explain/layers.h"

namespace memtrace {
namespace {

std::string ByLine(ContextId context, Sites& sites) { return sites.Of(context).Label(); }

std::string ByFunction(ContextId context, Sites& sites) {
  const Site& site = sites.Of(context);
  if (site.function.empty()) return site.file;
  const bool qualify = !site.class_name.empty() && site.function.find('.') == std::string::npos;
  return site.file + ":" + (qualify ? site.class_name + "." : "") + site.function;
}

std::string ByFile(ContextId context, Sites& sites) { return sites.Of(context).file; }

constexpr std::array kGroupings = {
    Grouping{"line", ByLine},        Grouping{"function", ByFunction},    Grouping{"file", ByFile},
    Grouping{"module", ModuleLabel}, Grouping{"operator", OperatorLabel}, Grouping{"origin", OriginLabel},
};

}  // namespace

std::span<const Grouping> Groupings() { return kGroupings; }

}  // namespace memtrace
