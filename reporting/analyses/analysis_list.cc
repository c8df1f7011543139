// Every analysis, in the order in which they see events and finish.
#include "reporting/analyses/analysis.h"

namespace memtrace {

std::vector<std::unique_ptr<Analysis>> MakeAnalyses([[maybe_unused]] const ProcessState& state) {
  std::vector<std::unique_ptr<Analysis>> analyses;
  return analyses;
}

void RunWholeRunAnalyses([[maybe_unused]] Report& report) {}

}  // namespace memtrace
