// Notes what the trace's events cannot tell about the peak of a card's tensors.
#pragma once

#include <cstdint>

namespace memtrace::cuda::peaks {

// After each allocation of the caching allocator, under its lock. `allocated` is PyTorch's own total.
void OnAlloc(int device, std::uint64_t allocated);

// Lasts while this thread puts a pool back into a saved state, as torch.compile's reduce-overhead mode does. PyTorch
// does that by allocating every block of a segment and then freeing those that were free, and its peak counts them.
class Restoring {
 public:
  explicit Restoring(int device);
  Restoring(const Restoring&) = delete;
  Restoring& operator=(const Restoring&) = delete;
  ~Restoring();

 private:
  int device_;
};

}  // namespace memtrace::cuda::peaks
