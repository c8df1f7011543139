// PyTorch's exceptions pass through the hooks, which must run their destructors. The shim never throws or catches, so
// the routine that libgcc has for C's cleanups does all it needs. libstdc++'s would bring a second exception runtime
// into every process, with its start-up work. The linker's --wrap sends every reference here.
#include <unwind.h>

#include <cstdint>

// NOLINTBEGIN(bugprone-reserved-identifier,readability-identifier-naming): the ABI's names
extern "C" {

// In a conda environment <unwind.h> is libunwind's, which has no name for the exception class's type.
_Unwind_Reason_Code __gcc_personality_v0(int, _Unwind_Action, std::uint64_t, _Unwind_Exception*, _Unwind_Context*);

[[gnu::visibility("hidden")]] _Unwind_Reason_Code __wrap___gxx_personality_v0(int version, _Unwind_Action actions,
                                                                              std::uint64_t type,
                                                                              _Unwind_Exception* exception,
                                                                              _Unwind_Context* context) {
  return __gcc_personality_v0(version, actions, type, exception, context);
}

}  // extern "C"
// NOLINTEND(bugprone-reserved-identifier,readability-identifier-naming)
