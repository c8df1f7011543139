#include "shim/objects/interpreter.h"

#include "shim/core/tracer.h"

namespace memtrace::shim {

constinit Interpreter interpreter;

void AttachInterpreter() {
  const KeepErrno keep;
  if (interpreter.readable || !tracer->python.readable()) return;
  bool found_all = true;
  const auto find = [&found_all]<typename Pointer>(Pointer& pointer, const char* name) {
    pointer = reinterpret_cast<Pointer>(FindSymbol(name).address);
    found_all = found_all && pointer != nullptr;
  };
  interpreter.layout = tracer->python.layout();
  find(interpreter.holds_gil, "PyGILState_Check");
  find(interpreter.current, "PyInterpreterState_Get");
  find(interpreter.main, "PyInterpreterState_Main");
  find(interpreter.first_thread, "PyInterpreterState_ThreadHead");
  find(interpreter.modules, "PyImport_GetModuleDict");
  find(interpreter.dict_next, "PyDict_Next");
  find(interpreter.new_function, "PyCFunction_NewEx");
  find(interpreter.call, "PyObject_CallFunctionObjArgs");
  find(interpreter.clear_error, "PyErr_Clear");
  find(interpreter.none, "_Py_NoneStruct");
  find(interpreter.add_reference, "Py_IncRef");
  find(interpreter.object_type, "PyBaseObject_Type");
  find(interpreter.module_type, "PyModule_Type");
  find(interpreter.function_type, "PyFunction_Type");
  find(interpreter.builtin_type, "PyCFunction_Type");
  find(interpreter.code_type, "PyCode_Type");
  find(interpreter.cell_type, "PyCell_Type");
  find(interpreter.frame_type, "PyFrame_Type");
  find(interpreter.traceback_type, "PyTraceBack_Type");
  find(interpreter.generator_type, "PyGen_Type");
  find(interpreter.coroutine_type, "PyCoro_Type");
  find(interpreter.async_generator_type, "PyAsyncGen_Type");
  interpreter.readable = found_all;
}

}  // namespace memtrace::shim
