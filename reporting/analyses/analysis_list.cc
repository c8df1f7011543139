// Every analysis, in the order in which they see events and finish.
#include "reporting/analyses/analysis.h"
#include "reporting/analyses/regions.h"

namespace memtrace {

std::vector<std::unique_ptr<Analysis>> MakeAnalyses(const ProcessState& state) {
  std::vector<std::unique_ptr<Analysis>> analyses;
  analyses.push_back(MakeRegionAnalysis(state));
  return analyses;
}

void RunWholeRunAnalyses(Report& report) { MergeRegions(report); }

}  // namespace memtrace
