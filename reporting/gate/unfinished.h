// For `check --running`: judges a run by what it has written, whether it still runs, was stopped or has ended.
#pragma once

#include "reporting/gate/judge.h"

namespace memtrace::gate {

// Takes from the run's defects those that concern only its ending. Lost events still keep it from being judged.
void ExcuseEnding(const Report& report, Measurement& run);

// Takes from a baseline the ranks, devices and regions that the run has not come to, and notes them.
void ExcuseAbsent(Baseline& baseline, Measurement& run);

// A peak that is low so far may still rise, so it is no reason to lower the baseline.
void WithholdGains(Comparison& comparison);

}  // namespace memtrace::gate
