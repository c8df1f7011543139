// Every analysis, in the order in which they see events and finish.
#include "reporting/analyses/analysis.h"
#include "reporting/analyses/basics.h"
#include "reporting/analyses/cards.h"
#include "reporting/analyses/outline.h"
#include "reporting/analyses/regions.h"
#include "reporting/explain/explainer.h"
#include "reporting/explain/outside_tensors.h"

namespace memtrace {

std::vector<std::unique_ptr<Analysis>> MakeAnalyses(const ProcessState& state) {
  std::vector<std::unique_ptr<Analysis>> analyses;
  analyses.push_back(MakePeaks(state));
  analyses.push_back(MakeOoms(state));
  analyses.push_back(MakeExplainer(state));
  analyses.push_back(MakeCardAnalysis(state));
  analyses.push_back(MakeRegionAnalysis(state));
  analyses.push_back(MakeOutlineAnalysis(state));
  return analyses;
}

void RunWholeRunAnalyses(Report& report) {
  FindGrowthOutsideTensors(report);
  CompareRanks(report);
  MergeCards(report);
  MergeRegions(report);
}

}  // namespace memtrace
