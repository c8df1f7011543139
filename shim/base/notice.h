// Lines for the user, on the traced program's stderr.
#pragma once

#include <string_view>

#include "shim/base/own_stack.h"
#include "shim/base/text.h"

namespace memtrace::shim {

// Writes whole lines to stderr. It drops them rather than block for long, raise a signal or write into a data file.
void Print(std::string_view lines);

template <typename... Parts>
void Notice(const Parts&... parts) {
  OnOwnStack([&] { Print(Text<2048>::Of("memtrace: ", parts..., '\n').view()); });
}

}  // namespace memtrace::shim
