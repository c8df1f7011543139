// An analysis follows one process's replay and writes into the report. To add one, list it in analysis_list.cc.
#pragma once

#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "reporting/model/report.h"
#include "reporting/replay/observer.h"
#include "reporting/replay/process_state.h"
#include "reporting/sites/grouping.h"
#include "reporting/sites/sites.h"

namespace memtrace {

class Analysis;

// Called once per process, on any thread. The state outlives the analysis.
using AnalysisFactory = std::function<std::unique_ptr<Analysis>(const ProcessState&)>;

struct ReportOptions {
  OwnCodeRules own_code;
  bool stacks = false;                 // fill SiteUsage::stacks
  const Grouping* group_by = nullptr;  // fill Holding::groups
  // Run after the listed ones, for a view that needs more than the model holds.
  std::vector<AnalysisFactory> extra_analyses;
};

// What an analysis can call on once the replay has ended.
struct Results {
  Sites& sites;
  const ReportOptions& options;
  std::span<const std::unique_ptr<Analysis>> analyses;

  // Adds a snapshot up by site, and has every analysis describe it.
  [[nodiscard]] Holding Hold(const Snapshot& snapshot) const;
};

class Analysis : public Observer {
 public:
  // Adds what this analysis knows, such as categories or the step, to a holding: a peak, a share of the host's peak, an
  // OOM, a death. Comes after OnEnd, and maybe before this analysis's Finish.
  virtual void Describe(const Snapshot& /*snapshot*/, Sites& /*sites*/, Holding& /*holding*/) {}

  // In the order of the list. The devices, their peaks and the OOMs are already there.
  virtual void Finish(const Results& /*results*/, ProcessReport& /*process*/) {}
};

std::vector<std::unique_ptr<Analysis>> MakeAnalyses(const ProcessState& state);

// What compares or sums the processes. Runs once the report has its hosts, and before findings are sorted.
void RunWholeRunAnalyses(Report& report);

}  // namespace memtrace
