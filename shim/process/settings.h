// Reads the MEMTRACE_ variables, as the table in format/settings.h spells them.
#pragma once

#include <string_view>

#include "format/settings.h"

namespace memtrace::shim {

using format::Settings;

// Empty if the variable is not set.
std::string_view Variable(const char* name);

// A bad value gets one line on stderr and the default. With `unset_bad` it is also taken out of the environment, so
// that child processes do not repeat the line. The result's texts point into the environment.
Settings ReadSettings(bool unset_bad);

}  // namespace memtrace::shim
