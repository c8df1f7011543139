#include "shim/objects/tensors.h"

#include "shim/abi/torch.h"
#include "shim/objects/readers.h"

namespace memtrace::shim {
namespace {

// It returns a reference to a member of the tensor's AutogradMeta, and changes nothing.
MEMTRACE_SYMBOL Symbol<const void*(const void*)> gradient_member("_ZNK3c1010TensorImpl4gradEv");

constinit Object tensor_type = nullptr;    // torch._C.TensorBase
constinit std::size_t payload_offset = 0;  // of the TensorImpl's address in a tensor object

// AutogradMeta's `grad_`, which `grad_fn_` follows. Null for a tensor that autograd does not know.
const void* GradientMemberOf(const void* tensor_impl) {
  const auto member = gradient_member.IfResolved();
  const std::size_t base = torch::BaseSize(tensor_impl);
  if (member == nullptr || base == 0 || Load<const void*>(tensor_impl, base + torch::kAutogradMeta) == nullptr) {
    return nullptr;
  }
  return member(tensor_impl);
}

}  // namespace

bool LearnTensorLayout(Object tensor, const void* tensor_impl) {
  if (tensor == nullptr || tensor == interpreter.none) return false;
  for (const std::size_t offset : torch::kPayloadOffsets) {
    if (Load<const void*>(tensor, offset) != tensor_impl) continue;
    payload_offset = offset;
    // The first type written in C that the class derives from.
    Object type = TypeOf(tensor);
    while (Load<Object>(type, kTypeBase) != interpreter.object_type) type = Load<Object>(type, kTypeBase);
    tensor_type = type;
    return true;
  }
  return false;
}

bool IsTensor(Object object) {
  for (Object type = TypeOf(object); type != nullptr; type = Load<Object>(type, kTypeBase)) {
    if (type == tensor_type) return true;
  }
  return false;
}

const void* TensorImplOf(Object object) {
  return IsTensor(object) ? Load<const void*>(object, payload_offset) : nullptr;
}

std::uintptr_t StorageAddressOf(const void* tensor_impl) { return torch::AddressOf(tensor_impl); }

std::uintptr_t AddressOfStorageObject(Object storage) {
  const std::size_t base = torch::BaseSize(nullptr);
  return base != 0 ? ReadWordIfMapped(Load<std::uintptr_t>(storage, payload_offset) + base).value_or(0) : 0;
}

std::uintptr_t GradientAddressOf(const void* tensor_impl) {
  const void* member = tensor_impl != nullptr ? GradientMemberOf(tensor_impl) : nullptr;
  if (member == nullptr) return 0;
  // An undefined tensor is a TensorImpl too, with no storage.
  const std::size_t base = torch::BaseSize(tensor_impl);
  const std::uintptr_t storage = ReadWordIfMapped(Load<std::uintptr_t>(member) + base).value_or(0);
  return ReadWordIfMapped(storage + base).value_or(0);
}

std::uintptr_t GradFnOf(const void* tensor_impl) {
  const void* member = GradientMemberOf(tensor_impl);
  return member != nullptr ? Load<std::uintptr_t>(member, sizeof(void*)) : 0;
}

std::uint64_t ElementBytesOf(const void* tensor_impl) { return torch::ShapeOf(tensor_impl).Bytes(); }

}  // namespace memtrace::shim
