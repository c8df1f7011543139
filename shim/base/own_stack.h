// A stack of the library's own, for everything but the common path of an event.
//
// A hook runs on whatever stack the program's thread has left, and Python allows threads with as little as 32 KiB.
// Decoding a stack, unwinding, opening a file or wording a message each take many kilobytes, so they run here.
#pragma once

#include <cstddef>

namespace memtrace::shim {

// The most of the program's stack that a hook may use. tests/shim/stack_use_test.cc measures it.
inline constexpr std::size_t kMostStackUse = 2048;

// Calls `function(argument)` on a spare stack, or directly if the thread is on one already or none can be mapped.
// The function must not throw. Safe on any thread, and in a signal handler.
void CallOnOwnStack(void* argument, void (*function)(void*));

namespace own_stack_internal {
extern constinit thread_local bool in_use;
}
inline bool IsOnOwnStack() { return own_stack_internal::in_use; }

template <typename Work>
void OnOwnStack(Work work) {
  CallOnOwnStack(&work, [](void* argument) { (*static_cast<Work*>(argument))(); });
}

}  // namespace memtrace::shim
