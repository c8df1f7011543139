// Reads a code object that is running on the calling thread.
#pragma once

#include <cstddef>
#include <string_view>

#include "shim/abi/python_layout.h"
#include "shim/base/text.h"

namespace memtrace::shim {

// A Python string as UTF-8. Bytes that Python could not decode in a file name come back as they were.
Path StringOf(const PythonLayout& layout, const void* string);

// The line of the instruction at `offset`, in bytes.
int LineOf(const PythonLayout& layout, const void* code, int offset);

// "B" for "A.B.forward"; empty for a function outside a class.
std::string_view ClassInQualifiedName(std::string_view name);

}  // namespace memtrace::shim
