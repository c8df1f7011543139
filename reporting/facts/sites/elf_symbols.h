// Function names from a binary's symbol table.
#pragma once

#include <cstdint>
#include <string>

#include "reporting/replay/definitions.h"

namespace memtrace {

// The mangled name of the function at a virtual address. Empty if no symbol covers it, or if the binary on this machine
// is missing or of another build. Each binary is read once. For any thread.
std::string SymbolAt(const Module& module, std::uint64_t address);

}  // namespace memtrace
