// Early returns for absl::Status. An error's message is one line for the user: the file or flag, then the cause.
#pragma once

#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"

#define MEMTRACE_RETURN_IF_ERROR(expression)                                                     \
  do {                                                                                           \
    if (absl::Status failure_status = (expression); !failure_status.ok()) return failure_status; \
  } while (false)

#define MEMTRACE_JOIN_TOKENS(a, b) a##b
#define MEMTRACE_JOIN(a, b) MEMTRACE_JOIN_TOKENS(a, b)

// NOLINTBEGIN(bugprone-macro-parentheses): `target` is a declaration.
#define MEMTRACE_ASSIGN_OR_RETURN(target, expression)                                           \
  auto MEMTRACE_JOIN(result_, __LINE__) = (expression);                                         \
  if (!MEMTRACE_JOIN(result_, __LINE__).ok()) return MEMTRACE_JOIN(result_, __LINE__).status(); \
  target = *std::move(MEMTRACE_JOIN(result_, __LINE__))
// NOLINTEND(bugprone-macro-parentheses)
