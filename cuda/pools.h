// Follows the private pools of CUDA graphs and of torch.cuda.MemPool: the line that made each, and which one the
// allocator's current request is for.
#pragma once

namespace memtrace::cuda::pools {

// Hooks the allocator, the first time. Call it when PyTorch sets CUDA up. Keeps errno.
void Start();

// Records, as a problem, that pools cannot be seen in this build of PyTorch, if that is so.
void RecordGap();

}  // namespace memtrace::cuda::pools
