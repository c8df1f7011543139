// Arithmetic on what was alive at one instant.
#pragma once

#include <cstdint>
#include <map>
#include <vector>

#include "reporting/facts/sites/grouping.h"
#include "reporting/facts/sites/sites.h"
#include "reporting/model/report.h"
#include "reporting/replay/events.h"

namespace memtrace {

struct ReportOptions {
  OwnCodeRules own_code;
  bool with_source = true;             // if not, every Location::source is empty
  bool stacks = false;                 // fill SiteUsage::stacks
  const Grouping* group_by = nullptr;  // fill Holding::groups
};

struct BlockSum {
  std::int64_t bytes = 0;
  std::int64_t count = 0;

  void Add(const Block& block, std::int64_t sign = 1) {
    bytes += sign * block.size;
    count += sign * block.count;
  }
};
using SumsByContext = std::map<ContextId, BlockSum>;

// Fills the bytes, the sites and their stacks. Every byte is in the category "other".
Holding SumBySite(const SumsByContext& sums, Sites& sites, const ReportOptions& options = {});

// The same for tensors, of which it also fills the categories, the layers, the groups and each site's tensors.
Holding SumParts(const std::vector<Part>& parts, Sites& sites, const ReportOptions& options);

// Sites with one id and line become one. Time, step and phase are those of the largest part.
Holding AddHoldings(const std::vector<const Holding*>& parts);

// Raises a holding to a level whose detail was dropped, putting the difference under Site::Unknown().
void PadHolding(Holding& holding, std::int64_t bytes);

}  // namespace memtrace
