#include "shim/objects/at_exit.h"

#include "shim/objects/collector.h"
#include "shim/objects/readers.h"

namespace memtrace::shim {
namespace {

// From 3.10 to 3.13 the table is an array of pointers to these.
struct Callback {
  Object function;
  Object arguments;
  Object keywords;
};
struct CallbackArray {
  const Callback* const* callbacks;
  int count;
  int capacity;
};

void (*listener)() = nullptr;
constinit const void* table = nullptr;  // in the interpreter's state: a CallbackArray, or from 3.14 on a list's address

void* OnExit(void* /*self*/, void* /*arguments*/) {
  listener();
  interpreter.add_reference(interpreter.none);
  return const_cast<void*>(interpreter.none);
}

constinit MethodDefinition definition{"memtrace_at_exit", OnExit, kTakesNoArguments, nullptr};

std::uintptr_t WordAt(std::uintptr_t address) { return ReadWordIfMapped(address).value_or(0); }

// The function that was registered last, if `place` is the table.
std::uintptr_t NewestFunction(const void* place) {
  if (interpreter.layout.minor >= 14) {
    const std::uintptr_t first = WordAt(WordAt(Load<std::uintptr_t>(place) + kListItems));
    return WordAt(first + TupleItems(interpreter.layout));
  }
  const auto array = Load<CallbackArray>(place);
  if (array.count <= 0 || array.count > array.capacity) return 0;
  return WordAt(WordAt(reinterpret_cast<std::uintptr_t>(array.callbacks) + ((array.count - 1) * sizeof(void*))));
}

void FindTable(Object newest) {
  const auto* state = static_cast<const char*>(interpreter.main());
  for (std::size_t at = 0; at + sizeof(CallbackArray) <= InterpreterSearchBytes(interpreter.layout); at += 8) {
    if (NewestFunction(state + at) != reinterpret_cast<std::uintptr_t>(newest)) continue;
    table = state + at;
    return;
  }
}

}  // namespace

void CallAtExit(void (*function)()) {
  // A program may have put a function of its own in its place.
  const Object register_function = FindGlobal("atexit", "register");
  if (TypeOf(register_function) != interpreter.builtin_type) return;
  listener = function;
  WithoutCounting([register_function] {
    const Object ours = interpreter.new_function(&definition, nullptr, nullptr);
    if (ours == nullptr || interpreter.call(register_function, ours, nullptr) == nullptr) {
      return interpreter.clear_error();
    }
    if (interpreter.layout.minor >= 10) FindTable(ours);
  });
}

void ForEachAtExitObject(Visitor<void(Object)> visit) {
  if (interpreter.layout.minor < 10) {
    // The module has the table, and shows it to the collector.
    const Object module = ItemOf(interpreter.modules(), "atexit");
    ForEachReferent(module, [&](Object kept) {
      if (kept != DictOf(module)) visit(kept);
      return true;
    });
  } else if (table != nullptr && interpreter.layout.minor >= 14) {
    for (const Object callback : ItemsOf(Load<Object>(table))) {
      for (const Object kept : ItemsOf(callback)) visit(kept);
    }
  } else if (table != nullptr) {
    const auto array = Load<CallbackArray>(table);
    for (const Callback* callback : std::span(array.callbacks, array.callbacks != nullptr ? array.count : 0)) {
      if (callback == nullptr) continue;
      for (const Object kept : {callback->function, callback->arguments, callback->keywords}) visit(kept);
    }
  }
}

}  // namespace memtrace::shim
