// The words for a moment that the user chose.
#pragma once

#include <string>
#include <vector>

#include "reporting/model/report.h"

namespace memtrace {

// Completes "at ...": "the end", "the start of step 120", "1 min 30 s".
std::string MomentWords(const When& when);

// "the end (12.3 s)", or "step 7, backward" and the like for a moment that is named by its time. `device` has a moment.
std::string MomentWords(const Report& report, const DeviceUsage& device);

// One sentence if the report's moment was dropped and the nearest stands in for it, and otherwise none.
std::vector<std::string> NearestMomentSentences(const Report& report);

// What a device held at the report's moment, and its largest site.
std::string MomentSentence(const Report& report, const DeviceUsage& device);

}  // namespace memtrace
