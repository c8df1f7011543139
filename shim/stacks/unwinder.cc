#include "shim/stacks/unwinder.h"

#define UNW_LOCAL_ONLY
#include <dlfcn.h>
#include <libunwind.h>
#include <unistd.h>

#include <cstring>
#include <limits>

#include "shim/base/system.h"
#include "shim/base/text.h"

namespace memtrace::shim {
namespace {

struct Library {
  decltype(&unw_tdep_getcontext) get_context;
  decltype(&unw_init_local) init;
  decltype(&unw_step) step;
  decltype(&unw_get_reg) get_register;
  decltype(&unw_get_save_loc) get_location;
  decltype(&unw_get_proc_info) get_procedure;
  decltype(&unw_is_signal_frame) is_signal_frame;
};
constinit Library library{};

// libunwind's own accessor tests each address by writing it to a pipe that it keeps open. After the program has closed
// that descriptor and reused its number, the byte would land in the program's file.
int AccessMemory(unw_addr_space_t /*space*/, unw_word_t address, unw_word_t* value, int write, void* /*argument*/) {
  const std::optional<std::uintptr_t> word = ReadWordIfMapped(address);
  if (!word) return -UNW_EINVAL;
  if (write != 0) {
    std::memcpy(reinterpret_cast<void*>(address), value, sizeof *value);
  } else {
    *value = *word;
  }
  return 0;
}

// A copy beside this library comes before the system's.
void* OpenLibrary() {
  Dl_info self{};
  if (dladdr(&library, &self) != 0 && self.dli_fname != nullptr) {
    const Path beside = Path::Of(BeforeLast(self.dli_fname, '/'), "/libmemtrace-unwind.so");
    if (access(beside.c_str(), R_OK) == 0) {
      if (void* handle = dlopen(beside.c_str(), RTLD_NOW | RTLD_LOCAL)) return handle;
    }
  }
  return dlopen("libunwind.so.8", RTLD_NOW | RTLD_LOCAL);
}

struct Position {
  Registers registers;
  std::uintptr_t bp_location;
};

Position PositionOf(unw_cursor_t& cursor) {
  Position position{};
  library.get_register(&cursor, UNW_REG_IP, &position.registers.ip);
  library.get_register(&cursor, UNW_REG_SP, &position.registers.sp);
  library.get_register(&cursor, UNW_X86_64_RBP, &position.registers.bp);
  unw_save_loc_t location{};
  if (library.get_location(&cursor, UNW_X86_64_RBP, &location) == 0 && location.type == UNW_SLT_MEMORY) {
    position.bp_location = location.u.addr;  // NOLINT(cppcoreguidelines-pro-type-union-access)
  }
  return position;
}

// A function of GCC's that realigns its stack, as vectorised kernels do, pushes a copy of its return address and rbp.
// The caller's stack pointer is then among the six registers that it pushes next.
UnwindStep RealignedStep(const Registers& callee, const Registers& caller) {
  if (ReadWordIfMapped(callee.bp + 8) != caller.ip) return {};
  for (std::uint32_t below = 8; below <= 48; below += 8) {
    if (ReadWordIfMapped(callee.bp - below) == caller.sp) return {UnwindStep::Way::kRealigned, 0, below};
  }
  return {};
}

[[gnu::no_sanitize("address", "thread")]] bool Leave(Registers& from, UnwindStep step, std::uintptr_t top) {
  const std::uintptr_t frame_end = (step.way == UnwindStep::Way::kFromBp ? from.bp : from.sp) + step.size;
  if (frame_end > top || frame_end < from.sp + std::max<std::uintptr_t>(step.saved_bp, 8)) return false;
  if (step.saved_bp != 0) from.bp = *reinterpret_cast<const std::uintptr_t*>(frame_end - step.saved_bp);
  from.ip = *reinterpret_cast<const std::uintptr_t*>(frame_end - 8);
  from.sp = frame_end;
  return true;
}

// Another register may have held the same value when the step was learnt, so the two return addresses must agree.
[[gnu::no_sanitize("address", "thread")]] bool LeaveRealigned(Registers& from, std::uint32_t below,
                                                              std::uintptr_t top) {
  if (from.bp < from.sp + below || from.bp > top) return false;
  const std::uintptr_t frame_end = *reinterpret_cast<const std::uintptr_t*>(from.bp - below);
  if (frame_end > top || frame_end < from.bp + 24) return false;
  const auto* frame = reinterpret_cast<const std::uintptr_t*>(from.bp);
  from = {.ip = *reinterpret_cast<const std::uintptr_t*>(frame_end - 8), .sp = frame_end, .bp = frame[0]};
  return from.ip == frame[1];
}

// A frame that keeps a frame pointer may change its size, so it is measured from rbp.
UnwindStep StepBetween(const Position& callee, const Position& caller) {
  const std::uintptr_t frame_end = caller.registers.sp;
  const std::uintptr_t size = frame_end - callee.registers.sp;
  const bool saves_bp = caller.bp_location != callee.bp_location;
  const std::uintptr_t saved_bp = saves_bp ? frame_end - caller.bp_location : 0;
  if (saves_bp && caller.bp_location == callee.registers.bp) {
    return saved_bp == 16 ? UnwindStep{UnwindStep::Way::kFromBp, 16, 16}
                          : RealignedStep(callee.registers, caller.registers);
  }
  if (size > std::numeric_limits<std::uint32_t>::max() || saved_bp > size || saved_bp > 0xffff) return {};
  return {UnwindStep::Way::kFromSp, static_cast<std::uint16_t>(saved_bp), static_cast<std::uint32_t>(size)};
}

}  // namespace

bool LoadUnwinder() {
  void* handle = OpenLibrary();
  bool complete = handle != nullptr;
  const auto find = [&]<typename Pointer>(Pointer& pointer, const char* name) {
    pointer = complete ? reinterpret_cast<Pointer>(dlsym(handle, name)) : nullptr;
    complete = pointer != nullptr;
  };
  decltype(&unw_get_accessors) get_accessors = nullptr;
  unw_addr_space_t* local_space = nullptr;
  find(get_accessors, "_Ux86_64_get_accessors");
  find(local_space, "_ULx86_64_local_addr_space");
  find(library.get_context, "_Ux86_64_getcontext");
  find(library.init, "_ULx86_64_init_local");
  find(library.step, "_ULx86_64_step");
  find(library.get_register, "_ULx86_64_get_reg");
  find(library.get_location, "_ULx86_64_get_save_loc");
  find(library.get_procedure, "_ULx86_64_get_proc_info");
  find(library.is_signal_frame, "_ULx86_64_is_signal_frame");
  dlerror();  // NOLINT(concurrency-mt-unsafe): takes our failure away from the program; it is per thread in glibc
  if (!complete) return false;
  get_accessors(*local_space)->access_mem = AccessMemory;
  return true;
}

std::uintptr_t Unwind(NativeStack& stack) {
  unw_context_t context;
  unw_cursor_t cursor;
  stack.depth = 0;
  stack.digest = {};
  if (library.get_context(&context) != 0 || library.init(&cursor, &context) != 0) return 0;
  Position position = PositionOf(cursor);
  while (stack.depth < NativeStack::kCapacity) {
    UnwindStep& step = stack.steps[stack.depth];
    stack.all_addresses[stack.depth++] = position.registers.ip;
    stack.digest.Add(position.registers.ip);
    step = {UnwindStep::Way::kLast, 0, 0};
    // Without unwind tables, as in generated code, libunwind would guess.
    unw_proc_info_t procedure{};
    if (library.get_procedure(&cursor, &procedure) != 0 || procedure.end_ip - procedure.start_ip <= 1) break;
    const bool interrupted = library.is_signal_frame(&cursor) > 0;
    if (library.step(&cursor) <= 0) break;
    const Position caller = PositionOf(cursor);
    const bool plain = !interrupted && library.is_signal_frame(&cursor) <= 0 &&
                       ReadWordIfMapped(caller.registers.sp - sizeof(void*)) == caller.registers.ip;
    step = plain ? StepBetween(position, caller) : UnwindStep{};
    position = caller;
  }
  return position.registers.sp;
}

void UnwindCache::Learn(const NativeStack& stack) {
  for (std::size_t i = 0; i < stack.depth; ++i) {
    const std::uintptr_t address = stack.all_addresses[i];
    if (const std::uint32_t* index = indices_.Find(address)) {
      sites_[*index].step = stack.steps[i];
    } else if (address != 0 && sites_.Push({address, stack.steps[i], 0})) {
      indices_.Insert(address, static_cast<std::uint32_t>(sites_.size() - 1));
    }
  }
}

[[gnu::no_sanitize("address", "thread")]] bool UnwindCache::Walk(Registers from, std::uintptr_t top,
                                                                 NativeStack& stack) {
  if (top - from.sp > kLargestStack || sites_.empty()) return false;
  Site* const sites = sites_.begin();
  std::uint32_t innermost = 0;
  std::uint32_t* guess = &innermost;
  Digest digest;
  for (std::size_t depth = 0;;) {
    Site* site = &sites[*guess];
    if (site->address != from.ip) {
      const std::uint32_t* index = indices_.Find(from.ip);
      if (index == nullptr) return false;
      *guess = *index;
      site = &sites[*index];
    }
    guess = &site->caller;
    const UnwindStep step = site->step;
    if (step.way == UnwindStep::Way::kUnknown) return false;
    stack.steps[depth] = step;
    stack.all_addresses[depth++] = from.ip;
    digest.Add(from.ip);
    if (step.way == UnwindStep::Way::kLast || depth == NativeStack::kCapacity) {
      stack.depth = depth;
      stack.digest = digest;
      return true;
    }
    if (!(step.way == UnwindStep::Way::kRealigned ? LeaveRealigned(from, step.size, top) : Leave(from, step, top)))
      return false;
  }
}

bool UnwindCache::ListSlots(Registers from, std::uintptr_t top, std::size_t most,
                            PageVector<const std::uintptr_t*>& slots) {
  slots.Clear();
  if (top - from.sp > kLargestStack) return false;
  while (slots.size() < most) {
    const std::uint32_t* index = indices_.Find(from.ip);
    if (index == nullptr || !slots.Push(reinterpret_cast<const std::uintptr_t*>(from.sp) - 1)) return false;
    const UnwindStep step = sites_[*index].step;
    if (step.way == UnwindStep::Way::kLast) break;
    if (step.way == UnwindStep::Way::kUnknown) return false;
    if (!(step.way == UnwindStep::Way::kRealigned ? LeaveRealigned(from, step.size, top) : Leave(from, step, top)))
      return false;
  }
  return true;
}

}  // namespace memtrace::shim
