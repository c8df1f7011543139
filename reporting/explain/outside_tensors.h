// Findings about memory that grows with the steps and is not tensor storage.
#pragma once

#include "reporting/model/report.h"

namespace memtrace {

// Adds to each process's findings. It takes the whole run, because a worker is judged by its parent's steps.
void FindGrowthOutsideTensors(Report& report);

}  // namespace memtrace
