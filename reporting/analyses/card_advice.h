// The sentences about a card's OOM. Each follows from figures in the report.
#pragma once

#include <string>

#include "reporting/model/report.h"

namespace memtrace {

std::string ExplainVerdict(const CardOom& card);

// `oom.cuda` has its verdict. `native`: PyTorch's own caching allocator was in use.
std::string AdviseOn(const Oom& oom, bool native);

}  // namespace memtrace
