// What a line is doing, guessed from its text and its class's name. This is only for traces whose blocks carry no
// description (see ProcessInfo::describes). For all others the same things are observed.
#pragma once

#include "reporting/facts/code_roles.h"

namespace memtrace::source_rules {

// The zone that a frame opens, or kPlain if its text does not say.
Zone ZoneOpenedBy(const Frame& frame, std::string_view file);

bool CallsClosure(const Frame& frame);
bool WorksOnGradients(const Frame& frame);
Hint HintOf(const Frame& frame, Zone zone);

}  // namespace memtrace::source_rules
