// A process's loops and their steps.
#pragma once

#include <vector>

#include "reporting/explain/call_tree.h"
#include "reporting/explain/loop_choice.h"
#include "reporting/explain/step_clock.h"
#include "reporting/model/report.h"
#include "reporting/sites/sites.h"

namespace memtrace {

struct Loop {
  LoopKind kind = LoopKind::kPlain;
  CallTree::NodeId head = CallTree::kRoot;  // kMarks if the program marks its steps
  StepClock clock;
};

// The main loop first, then those that ran wholly before or after it. Empty if there is none.
std::vector<Loop> FindLoops(const CallTree& tree, Sites& sites);

// How the steps were counted, and the peak of each.
Steps DescribeSteps(const CallTree& tree, const Loop& loop, Sites& sites);

}  // namespace memtrace
