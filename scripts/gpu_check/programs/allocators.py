"""Programs that drive PyTorch's allocator into its rarer states."""

from __future__ import annotations

import torch
from torch import nn

from gpu_check.outcomes import Figures
from gpu_check.programs.figures import BYTES, MIB, state


def graph() -> Figures:
    model, batch = nn.Sequential(nn.Linear(1024, 4096), nn.Linear(4096, 8)).cuda(), torch.ones(512, 1024, device="cuda")
    stream = torch.cuda.Stream()
    with torch.no_grad():
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            expected = model(batch)
        torch.cuda.synchronize()
        captured = torch.cuda.CUDAGraph()
        with torch.cuda.graph(captured):
            result = model(batch)
    captured.replay()
    return {"same": torch.allclose(result.cpu(), expected.cpu(), atol=1e-4)} | state()


def oom(way: str) -> Figures:
    free = torch.cuda.mem_get_info()[0] // (2 * MIB) * 2 * MIB
    if way == "fragmented":
        torch.empty(free * 9 // 10, **BYTES)
    large, kept = [], []
    for _ in range(8):
        large.append(torch.empty(free // 10, **BYTES))  # full
        kept.append(torch.empty(2 * MIB, **BYTES))  # fragmented
    if way == "fragmented":
        large.clear()
    try:
        torch.empty(free // 2, **BYTES)  # asks
    except torch.cuda.OutOfMemoryError:
        return state()
    raise AssertionError("the request was granted")


def pooled() -> Figures:
    """Runs out of memory while a graph's pool keeps most of the card free."""
    free = torch.cuda.mem_get_info()[0]
    captured = torch.cuda.CUDAGraph()
    with torch.cuda.graph(captured):  # makes the pool
        torch.empty(free * 3 // 4, **BYTES)[:1].zero_()
    try:
        torch.empty(free // 2, **BYTES)
    except torch.cuda.OutOfMemoryError:
        private = [segment for segment in torch.cuda.memory_snapshot() if any(segment["segment_pool_id"])]
        return {"pool_bytes": sum(segment["total_size"] for segment in private)} | state()
    raise AssertionError("the request was granted")


def three_tensors() -> Figures:
    """For the allocators that keep no statistics, or other ones: the peak is 3 + 5 MiB."""
    first, second = torch.empty(3 * MIB, **BYTES), torch.empty(5 * MIB, **BYTES)
    del first, second
    torch.empty(7 * MIB, **BYTES)
    return {}
