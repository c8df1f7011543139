// Whether a run is complete, and what a reader must know about its figures.
#pragma once

#include "reporting/model/report.h"
#include "reporting/read/run.h"
#include "reporting/replay/process_state.h"

namespace memtrace {

// A process's report with all but its analyses: who it is, how it ended and what was lost.
ProcessReport JudgeProcess(const ProcessTrace& trace, const ProcessState& state);

// Fills Report::complete, problems and notes from the processes and hosts.
void JudgeRun(const Run& run, Report& report);

}  // namespace memtrace
