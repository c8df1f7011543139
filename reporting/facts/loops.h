// A process's loops and their steps.
#pragma once

#include <vector>

#include "reporting/facts/call_tree.h"
#include "reporting/facts/loop_choice.h"
#include "reporting/facts/sites/sites.h"
#include "reporting/model/report.h"
#include "reporting/model/step_clock.h"

namespace memtrace {

struct Loop {
  LoopKind kind = LoopKind::kPlain;
  CallTree::NodeId head = CallTree::kRoot;  // kMarks if the program marks its steps
  StepClock clock;
};

// The main loop first, then those that ran wholly before or after it. Empty if there is none.
std::vector<Loop> FindLoops(CallTree& tree, const ProcessState& state, Sites& sites);

// How the steps were counted, and the peak of each.
Steps DescribeSteps(const CallTree& tree, const Loop& loop, Sites& sites);

}  // namespace memtrace
