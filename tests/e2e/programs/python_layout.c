// Prints the fields of shim/abi/python_layout.h as CPython's own headers have them.
#define Py_BUILD_CORE 1
#include <Python.h>
#include <frameobject.h>
#include <stddef.h>
#include <stdio.h>

#if PY_MINOR_VERSION >= 14
#include <internal/pycore_interpframe_structs.h>
#elif PY_MINOR_VERSION >= 11
#include <internal/pycore_frame.h>
#endif

#define SHOW(name, value) printf("%s %zu\n", name, (size_t)(value))
#define FIELD(name, type, member) SHOW("layout." name, offsetof(type, member))

static void ShowFrame(void) {
#if PY_MINOR_VERSION < 11
  FIELD("top", PyThreadState, frame);
  FIELD("code", PyFrameObject, f_code);
  FIELD("previous", PyFrameObject, f_back);
  FIELD("instruction", PyFrameObject, f_lasti);
#else
  FIELD("previous", _PyInterpreterFrame, previous);
  FIELD("owner", _PyInterpreterFrame, owner);
  SHOW("kOwnedByGenerator", FRAME_OWNED_BY_GENERATOR);
  SHOW("kFirstInterpreterOwner", FRAME_OWNED_BY_FRAME_OBJECT + 1);
#if PY_MINOR_VERSION < 13
  FIELD("top", PyThreadState, cframe);
  FIELD("cframe_top", _PyCFrame, current_frame);
  FIELD("code", _PyInterpreterFrame, f_code);
  FIELD("instruction", _PyInterpreterFrame, prev_instr);
#else
  FIELD("top", PyThreadState, current_frame);
  FIELD("code", _PyInterpreterFrame, f_executable);
  FIELD("instruction", _PyInterpreterFrame, instr_ptr);
#endif
#if PY_MINOR_VERSION == 11
  FIELD("is_entry", _PyInterpreterFrame, is_entry);
#endif
#endif
}

static void ShowCode(void) {
  FIELD("first_line", PyCodeObject, co_firstlineno);
  FIELD("filename", PyCodeObject, co_filename);
  FIELD("name", PyCodeObject, co_name);
#if PY_MINOR_VERSION == 9
  FIELD("line_table", PyCodeObject, co_lnotab);
#else
  FIELD("line_table", PyCodeObject, co_linetable);
#endif
#if PY_MINOR_VERSION < 11
  SHOW("layout.bytecode", sizeof(PyCodeObject));
#else
  FIELD("qualified_name", PyCodeObject, co_qualname);
  FIELD("first_traceable", PyCodeObject, _co_firsttraceable);
  FIELD("bytecode", PyCodeObject, co_code_adaptive);
#endif
}

int main(void) {
  ShowFrame();
  ShowCode();
  SHOW("layout.ascii_data", sizeof(PyASCIIObject));
  SHOW("layout.wide_data", sizeof(PyCompactUnicodeObject));
  SHOW("kObjectSize", offsetof(PyVarObject, ob_size));
  SHOW("kObjectSize", offsetof(PyASCIIObject, length));
  SHOW("kObjectType", offsetof(PyObject, ob_type));
  SHOW("CodeConstants(layout)", offsetof(PyCodeObject, co_consts));
  SHOW("TupleItems(layout)", offsetof(PyTupleObject, ob_item));
  SHOW("kBytesData", offsetof(PyBytesObject, ob_sval));
  SHOW("kStringState", offsetof(PyASCIIObject, state));
  SHOW("kTypeBasicSize", offsetof(PyTypeObject, tp_basicsize));
  SHOW("kTypeDealloc", offsetof(PyTypeObject, tp_dealloc));
  return 0;
}
