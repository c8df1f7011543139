#include "shim/base/own_stack.h"

#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <atomic>

#include "shim/base/pages.h"
#include "shim/base/system.h"

// Keeps the old stack pointer in rbp, and says so in its unwind table, so that an unwinder gets from the new stack back
// to the program's frames.
extern "C" [[gnu::visibility("hidden")]] void memtrace_switch_stack(void* argument, void (*function)(void*), void* top);
asm(R"(
  .pushsection .text
  .hidden memtrace_switch_stack
  .globl memtrace_switch_stack
  .type memtrace_switch_stack, @function
memtrace_switch_stack:
  .cfi_startproc
  endbr64
  push %rbp
  .cfi_def_cfa_offset 16
  .cfi_offset %rbp, -16
  mov %rsp, %rbp
  .cfi_def_cfa_register %rbp
  mov %rdx, %rsp
  call *%rsi
  leave
  .cfi_def_cfa %rsp, 8
  ret
  .cfi_endproc
  .size memtrace_switch_stack, . - memtrace_switch_stack
  .popsection
)");

namespace memtrace::shim {
namespace {

// Several times what the library needs. The rest is for a signal handler of the program's that interrupts it. Pages
// that are never touched take no memory.
constexpr std::size_t kStackSize = 512 << 10;

// Several threads can be on such stacks at once, since some of the work is done without the lock.
constinit std::array<std::atomic<char*>, 8> spare_stacks{};

char* TakeStack() {
  for (std::atomic<char*>& spare : spare_stacks) {
    if (char* stack = spare.exchange(nullptr, std::memory_order_acquire)) return stack;
  }
  const KeepErrno keep;
  const long stack = syscall(SYS_mmap, nullptr, kStackSize, PROT_READ | PROT_WRITE,
                             MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_STACK, -1, 0L);
  if (stack == -1) return nullptr;
  syscall(SYS_mprotect, stack, kPageSize, PROT_NONE);
  return reinterpret_cast<char*>(stack);
}

void GiveBack(char* stack) {
  for (std::atomic<char*>& spare : spare_stacks) {
    char* none = nullptr;
    if (spare.compare_exchange_strong(none, stack, std::memory_order_release)) return;
  }
  syscall(SYS_munmap, stack, kStackSize);
}

}  // namespace

constinit thread_local bool own_stack_internal::in_use = false;

void CallOnOwnStack(void* argument, void (*function)(void*)) {
  char* stack = IsOnOwnStack() ? nullptr : TakeStack();
  if (stack == nullptr) return function(argument);
  own_stack_internal::in_use = true;
  memtrace_switch_stack(argument, function, stack + kStackSize);
  own_stack_internal::in_use = false;
  GiveBack(stack);
}

}  // namespace memtrace::shim
