// From the processes of a followed run to its figures: each device against its capacity, its growth, and the time left.
#pragma once

#include "reporting/live/followed_run.h"
#include "reporting/model/live.h"

namespace memtrace {

// While any process runs, one that has ended holds nothing. Once all have, each is shown as it was at its end.
LiveRun OutlookOf(const FollowedRun& run);

}  // namespace memtrace
