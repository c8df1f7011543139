// Whose memory a CUDA allocation is. Calls nest (a pluggable allocator calls the runtime, which calls the driver, which
// calls CUPTI), and the outermost hook that knows decides, so that each block is counted once.
#pragma once

#include <cstdint>
#include <utility>

namespace memtrace::cuda {

enum class Owner : std::uint8_t {
  kOtherLibrary,  // unless an outer hook says otherwise
  kSegment,       // PyTorch's allocator, which will carve tensors from it
  kTensor,
  kCounted,  // an outer hook records it
};

// Sets the owner of what this thread allocates until the scope ends.
class OwnerScope {
 public:
  explicit OwnerScope(Owner owner) : outer_(std::exchange(current_, owner)) {}
  OwnerScope(const OwnerScope&) = delete;
  OwnerScope& operator=(const OwnerScope&) = delete;
  ~OwnerScope() { current_ = outer_; }

  static Owner Current() { return current_; }

 private:
  [[gnu::tls_model("initial-exec")]] static inline thread_local Owner current_ = Owner::kOtherLibrary;

  Owner outer_;
};

}  // namespace memtrace::cuda
