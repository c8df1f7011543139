// Marks the block behind a TensorImpl, if it is a known one.
#pragma once

#include "shim/trace/catalog.h"

namespace memtrace::shim {

void MarkParameter(const void* tensor_impl);
void MarkSaved(const void* tensor_impl, Id context);

}  // namespace memtrace::shim
