// The sentences of each finding.
#pragma once

#include <string>

#include "reporting/model/finding.h"

namespace memtrace {

std::string Sentence(const Finding& finding);

}  // namespace memtrace
