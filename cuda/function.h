// libstdc++'s std::function, as PyTorch's allocator takes it. The real class would link operator new, and with it a
// second exception runtime, into this library. A function that takes one by value is passed its address.
#pragma once

#include <array>
#include <cstdint>

namespace memtrace::cuda {

template <typename Result, typename Argument>
struct Function {
  using Storage = std::array<void*, 2>;
  // NOLINTNEXTLINE(performance-enum-size): libstdc++ passes an int
  enum class Operation : int { kGetType, kGetTarget, kCopy, kDestroy };

  Storage storage;
  bool (*manage)(Storage& target, const Storage& source, Operation operation);
  Result (*invoke)(const Storage& storage, const Argument& argument);

  Result operator()(const Argument& argument) const { return invoke(storage, argument); }
  void Destroy() { manage(storage, storage, Operation::kDestroy); }

  // The `manage` of a function whose storage owns nothing.
  static bool ManageTrivially(Storage& target, const Storage& source, Operation operation) {
    if (operation == Operation::kCopy) target = source;
    if (operation == Operation::kGetType || operation == Operation::kGetTarget) target[0] = nullptr;
    return false;
  }
};

}  // namespace memtrace::cuda
