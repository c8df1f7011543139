// How the command asks a running process who holds its tensors. It makes the empty file ".ID.holders" in the run's
// folder, where ID is the process's id. The process removes the file, and answers in its trace.
#pragma once

namespace memtrace::format {

inline constexpr const char* kRequestPrefix = "/.";
inline constexpr const char* kRequestSuffix = ".holders";

}  // namespace memtrace::format
