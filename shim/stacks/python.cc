#include "shim/stacks/python.h"

#include <algorithm>
#include <atomic>

namespace memtrace::shim {
namespace {

using Dealloc = void (*)(void*);
using Listener = void (*)(const void*);

constinit Dealloc real_code_dealloc = nullptr;
constinit Listener code_death_listener = nullptr;

void DeallocCode(void* code) {
  code_death_listener(code);
  real_code_dealloc(code);
}

template <typename Function>
Function* FindFunction(const char* name) {
  return reinterpret_cast<Function*>(FindSymbol(name).address);
}

}  // namespace

void Python::Attach(void (*on_code_death)(const void* code)) {
  auto* get_version = FindFunction<const char*()>("Py_GetVersion");
  if (present() || get_version == nullptr) return;
  std::string_view description = get_version();
  const bool free_threaded =
      Contains(description, "free-threading") || FindSymbol("_Py_DecRefShared").address != nullptr;
  std::string_view number = TakeUntil(description, ' ');
  version_.Add(number, free_threaded ? "t" : "");
  evaluator_ = FindSymbol("_PyEval_EvalFrameDefault");
  is_finalizing_ = FindFunction<int()>("Py_IsFinalizing");
  if (is_finalizing_ == nullptr) is_finalizing_ = FindFunction<int()>("_Py_IsFinalizing");

  const bool is_python3 = TakeUntil(number, '.') == "3";
  const auto* layout = std::ranges::find(kPythonLayouts, LeadingInteger(number).value_or(0), &PythonLayout::minor);
  auto* code_type = static_cast<char*>(FindSymbol("PyCode_Type").address);
  if (!is_python3 || free_threaded || layout == kPythonLayouts.end() || code_type == nullptr ||
      is_finalizing_ == nullptr || Load<std::size_t>(code_type, kTypeBasicSize) != layout->bytecode) {
    return;
  }
  layout_ = *layout;
  code_death_listener = on_code_death;
  const std::atomic_ref dealloc(*reinterpret_cast<Dealloc*>(code_type + kTypeDealloc));
  real_code_dealloc = dealloc.load();
  dealloc.store(DeallocCode);
  thread_state_ = FindFunction<const void*()>("PyGILState_GetThisThreadState");
}

void Python::ListFrames(PageVector<PythonFrame>& frames) const {
  constexpr std::uintptr_t kTagBits = 3;
  frames.Clear();
  for (const void* frame = TopFrame(); frame != nullptr; frame = Load<const void*>(frame, layout_.previous)) {
    const auto* code = reinterpret_cast<const char*>(Load<std::uintptr_t>(frame, layout_.code) & ~kTagBits);
    if (layout_.minor < 11) {
      frames.Push({code, Load<int>(frame, layout_.instruction) * (layout_.minor == 10 ? 2 : 1), true});
      continue;
    }
    const int owner = Load<std::uint8_t>(frame, layout_.owner);
    const bool from_native =
        owner >= kFirstInterpreterOwner || (layout_.is_entry != kAbsent && Load<bool>(frame, layout_.is_entry));
    if (owner < kFirstInterpreterOwner) {
      const auto offset = static_cast<int>(Load<const char*>(frame, layout_.instruction) - (code + layout_.bytecode));
      // Python's own tracebacks leave out a frame that has not reached its first instruction.
      if (owner == kOwnedByGenerator || offset >= 2 * Load<int>(code, layout_.first_traceable)) {
        frames.Push({code, offset, false});
      }
    }
    if (from_native && !frames.empty()) frames.back().from_native = true;
  }
}

}  // namespace memtrace::shim
