// From Python's tensor objects to the C++ objects behind them, at a safe point.
//
// The GIL does not stop other threads' operators or a backward pass. What they can free meanwhile, such as a gradient
// or a node of a graph, is read through the kernel, so that a stale pointer gives nothing and never a crash.
#pragma once

#include <cstdint>

#include "shim/objects/interpreter.h"

namespace memtrace::shim {

// Learns the layout from one tensor object and its TensorImpl. Until this has returned true, nothing is a tensor.
bool LearnTensorLayout(Object tensor, const void* tensor_impl);

bool IsTensor(Object object);

// The TensorImpl of a tensor or of any subclass. Null for every other object.
const void* TensorImplOf(Object object);

// The address of the tensor's storage, which is that of its block. 0 if it has none.
std::uintptr_t StorageAddressOf(const void* tensor_impl);

// The same for an instance of torch._C.StorageBase.
std::uintptr_t AddressOfStorageObject(Object storage);

// The same for the tensor's `grad`.
std::uintptr_t GradientAddressOf(const void* tensor_impl);

// The autograd node that made the tensor, or 0.
std::uintptr_t GradFnOf(const void* tensor_impl);

// The bytes of the tensor's own elements, which for a view can be far fewer than its storage has. 0 if not known.
std::uint64_t ElementBytesOf(const void* tensor_impl);

}  // namespace memtrace::shim
