// The few functions and types of CPython that a look uses. They are found once, when PyTorch is loaded.
#pragma once

#include <cstddef>

#include "shim/abi/object_layout.h"
#include "shim/base/symbols.h"

namespace memtrace::shim {

// A PyObject. The look holds no reference to it, so it is valid only until the safe point ends.
using Object = const void*;

struct Interpreter {
  bool readable = false;  // all of the rest was found
  PythonLayout layout{};

  // These only read.
  int (*holds_gil)() = nullptr;
  const void* (*current)() = nullptr;
  const void* (*main)() = nullptr;
  const void* (*first_thread)(const void* interpreter) = nullptr;
  Object (*modules)() = nullptr;
  int (*dict_next)(Object dict, std::ptrdiff_t* position, Object* key, Object* value) = nullptr;

  // These make the one object that memtrace needs, the function that atexit calls. No look uses them.
  Object (*new_function)(const MethodDefinition* definition, Object self, Object module) = nullptr;
  Object (*call)(Object function, ...) = nullptr;
  void (*clear_error)() = nullptr;
  Object none = nullptr;
  void (*add_reference)(Object object) = nullptr;

  Object object_type = nullptr;
  Object module_type = nullptr;
  Object function_type = nullptr;
  Object builtin_type = nullptr;
  Object code_type = nullptr;
  Object cell_type = nullptr;
  Object frame_type = nullptr;
  Object traceback_type = nullptr;
  Object generator_type = nullptr;
  Object coroutine_type = nullptr;
  Object async_generator_type = nullptr;
};
MEMTRACE_SHARED Interpreter interpreter;

// Call after AttachTorch. Without a Python that memtrace can read, `interpreter.readable` stays false.
void AttachInterpreter();

}  // namespace memtrace::shim
