// Keeps two runs apart when they were written to one folder.
#pragma once

#include <string>

#include "reporting/read/run.h"

namespace memtrace {

// Drops each launch that ended before another one began which repeats it: the same command and rank, or on the same
// host a run of another name. Says so in the notices.
void DropSupersededLaunches(const std::string& folder, Run& run);

}  // namespace memtrace
