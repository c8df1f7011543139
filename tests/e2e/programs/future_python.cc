// Preloaded, it makes a C++ program look like a CPython that memtrace does not know.
extern "C" const char* Py_GetVersion() { return "3.99.0 (main)"; }
