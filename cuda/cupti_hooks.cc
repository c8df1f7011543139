// Notices that another tool is about to use CUPTI, so that memtrace can give way first.
//
// torch.profiler links CUPTI, and subscribes only to tear it down. It starts through the activity functions, and
// PyTorch's own notes say that a subscription can make that start fail for good. Triton's Proton and PyTorch's Cuspy
// look the functions up with dlsym.
#include <atomic>
#include <cstdint>
#include <string_view>

#include "cuda/abi.h"
#include "cuda/cupti.h"
#include "cuda/route.h"
#include "shim/base/symbols.h"

namespace memtrace::cuda::cupti {
namespace {

using Word = std::uintptr_t;

abi::Status GiveWayTo(Hooked& hooked, const void* return_address, Word first, Word second, Word third, Word fourth) {
  void* real = hooked.RouteFrom(return_address).real;
  if (real == nullptr) return abi::kCuptiNotInitialized;
  GiveWay();
  return reinterpret_cast<abi::Status (*)(Word, Word, Word, Word)>(real)(first, second, third, fourth);
}

// Not a MEMTRACE_SYMBOL: other libraries call dlsym before this one's constructors have run.
std::atomic<void*> real_dlsym;

}  // namespace

// None of these takes more than four integers or pointers, and passing on unused registers is harmless.
#define MEMTRACE_GIVE_WAY_TO(name)                                                                \
  extern "C" MEMTRACE_EXPORT abi::Status name(Word first, Word second, Word third, Word fourth) { \
    static constinit Hooked hooked(kCupti, #name);                                                \
    return GiveWayTo(hooked, __builtin_return_address(0), first, second, third, fourth);          \
  }

MEMTRACE_GIVE_WAY_TO(cuptiActivityEnable)
MEMTRACE_GIVE_WAY_TO(cuptiActivityRegisterCallbacks)
MEMTRACE_GIVE_WAY_TO(cuptiActivityRegisterTimestampCallback)
MEMTRACE_GIVE_WAY_TO(cuptiActivitySetAttribute)
MEMTRACE_GIVE_WAY_TO(cuptiFinalize)
MEMTRACE_GIVE_WAY_TO(cuptiSubscribe)
MEMTRACE_GIVE_WAY_TO(cuptiSubscribe_v2)

// Gives the real dlsym.
[[gnu::used, gnu::visibility("hidden")]] void* BeforeLookup(const char* name) asm("memtrace_before_lookup");
void* BeforeLookup(const char* name) {
  const std::string_view wanted = name != nullptr ? name : "";
  if (wanted.starts_with("cuptiSubscribe") || wanted.starts_with("cuptiActivity")) GiveWay();
  if (real_dlsym == nullptr) real_dlsym = shim::FindNextSymbol("dlsym");
  return real_dlsym;
}

}  // namespace memtrace::cuda::cupti

// dlsym finds its caller by the return address, and RTLD_NEXT and RTLD_DEFAULT depend on that. So the hook ends in a
// jump, which a compiler cannot be made to promise.
asm(R"(
  .pushsection .text
  .globl dlsym
  .type dlsym, @function
dlsym:
  .cfi_startproc
  endbr64
  push %rdi
  .cfi_adjust_cfa_offset 8
  push %rsi
  .cfi_adjust_cfa_offset 8
  push %rsi  # a third word aligns the stack
  .cfi_adjust_cfa_offset 8
  mov %rsi, %rdi
  call memtrace_before_lookup
  pop %rsi
  .cfi_adjust_cfa_offset -8
  pop %rsi
  .cfi_adjust_cfa_offset -8
  pop %rdi
  .cfi_adjust_cfa_offset -8
  jmp *%rax
  .cfi_endproc
  .size dlsym, . - dlsym
  .popsection
)");
