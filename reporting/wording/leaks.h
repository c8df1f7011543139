// The sentences of a leak finding: who keeps what, and what to do about it.
#pragma once

#include <string>

#include "reporting/model/finding.h"

namespace memtrace {

// Without the forecast.
std::string LeakSentence(const Finding& finding, const Leak& leak);

// "train.py:9 (`total += loss`)".
std::string WithSource(const Site& site);
// " on cuda:0", or nothing for the CPU.
std::string OnCard(const Finding& finding);

}  // namespace memtrace
