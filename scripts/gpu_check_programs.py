"""The programs that scripts/gpu-check traces. Each prints, as JSON, what PyTorch itself says of its memory."""

from __future__ import annotations

import ctypes
import json
import sys
import time
from typing import Any

import torch
from torch import nn

MIB = 1 << 20
# A CPU tensor of this size marks, in the trace, the instant of a snapshot.
MARK_BYTES = 1_234_567

Figures = dict[str, Any]


def snapshot() -> list[Figures]:
    segments = []
    for segment in torch.cuda.memory_snapshot():
        blocks, address = [], segment["address"]
        for block in segment["blocks"]:
            if block["state"] == "active_allocated":
                blocks.append([address, block["size"]])
            address += block["size"]
        segments.append({name: segment[name] for name in ("device", "address", "total_size")} | {"blocks": blocks})
    torch.empty(MARK_BYTES, dtype=torch.uint8)
    return segments


def stats(devices: int = 1) -> list[Figures]:
    keys = {
        "peak_bytes": "allocated_bytes.all.peak",
        "reserved_peak_bytes": "reserved_bytes.all.peak",
        "allocations": "allocation.all.allocated",
    }
    return [{ours: torch.cuda.memory_stats(device)[key] for ours, key in keys.items()} for device in range(devices)]


def halves(model: str) -> tuple[nn.Module, nn.Module, torch.Tensor]:
    """A model in two parts, which can sit on two devices, and a batch for it."""
    if model == "mlp":
        return nn.Sequential(nn.Linear(512, 4096), nn.ReLU()), nn.Linear(4096, 1024), torch.randn(2048, 512)
    if model == "conv":
        first = nn.Sequential(nn.Conv2d(3, 32, 3), nn.BatchNorm2d(32), nn.ReLU())
        return first, nn.Conv2d(32, 64, 3), torch.randn(16, 3, 64, 64)
    layers = [nn.TransformerEncoderLayer(256, 4, batch_first=True) for _ in range(2)]
    return nn.Sequential(nn.Embedding(1000, 256), layers[0]), layers[1], torch.randint(1000, (32, 128))


def train(model: str, devices: str) -> Figures:
    torch.manual_seed(0)
    torch.backends.cudnn.enabled = "Stand-in" not in torch.cuda.get_device_name()
    last = f"cuda:{int(devices) - 1}"
    first, second, batch = halves(model)
    optimizer = torch.optim.Adam([*first.cuda().parameters(), *second.to(last).parameters()])
    snapshots = []
    for step in range(4):
        loss = second(first(batch[step:].cuda()).to(last)).square().mean()
        snapshots.append(snapshot())
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        if step % 2:
            torch.cuda.empty_cache()
        snapshots.append(snapshot())
    return {"stats": stats(int(devices)), "snapshots": snapshots, "loss": loss.item().hex()}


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
    same = torch.allclose(result.cpu(), expected.cpu(), atol=1e-4)
    return {"stats": stats(), "snapshots": [snapshot()], "same": same}


def profiler() -> Figures:
    batch = torch.ones(512, 512, device="cuda")
    with torch.profiler.profile(profile_memory=True) as profile:
        (batch @ batch).relu().sum().item()
    events = profile.events()
    usage = "self_device_memory_usage" if hasattr(events[0], "self_device_memory_usage") else "self_cuda_memory_usage"
    return {
        "stats": stats(),
        "snapshots": [snapshot()],
        "kernels": sum(str(event.device_type).endswith("CUDA") for event in events),
        "profiled_bytes": sum(max(getattr(event, usage), 0) for event in events),
    }


def extension() -> Figures:
    """Takes memory as a C extension would, once through the runtime and once from the driver."""
    kept = torch.ones(MIB, device="cuda")
    runtime, driver, address = ctypes.CDLL(None), ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p()
    statuses = [
        runtime.cudaMalloc(ctypes.byref(address), ctypes.c_size_t(48 * MIB)),  # runtime
        driver.cuMemAlloc_v2(ctypes.byref(address), ctypes.c_size_t(80 * MIB)),  # driver
    ]
    pinned = torch.empty(16 * MIB, dtype=torch.uint8, pin_memory=True)
    return {"stats": stats(), "snapshots": [snapshot()], "statuses": statuses, "kept": len(kept) + len(pinned)}


def nccl() -> Figures:
    distributed = torch.distributed
    distributed.init_process_group("nccl", store=distributed.HashStore(), rank=0, world_size=1)
    values = torch.ones(MIB, device="cuda")
    distributed.all_reduce(values)
    figures = {"value": values[0].item(), "stats": stats()}
    distributed.destroy_process_group()
    return figures


def loader() -> Figures:
    total = torch.zeros(1, device="cuda")
    data = torch.utils.data.TensorDataset(torch.ones(32, MIB // 16))
    batches = 0
    for (batch,) in torch.utils.data.DataLoader(
        data, 4, num_workers=2, pin_memory=True, multiprocessing_context="fork"
    ):
        total += batch.cuda(non_blocking=True).sum()
        batches += 1
    return {"stats": stats(), "batches": batches}


def oom(way: str) -> Figures:
    free = torch.cuda.mem_get_info()[0] // (2 * MIB) * 2 * MIB
    kept = []
    if way == "fragmented":
        torch.empty(free * 9 // 10, dtype=torch.uint8, device="cuda")
    large = []
    for _ in range(8):
        large.append(torch.empty(free // 10, dtype=torch.uint8, device="cuda"))  # full
        kept.append(torch.empty(2 * MIB, dtype=torch.uint8, device="cuda"))  # fragmented
    if way == "fragmented":
        large.clear()
    try:
        torch.empty(free // 2, dtype=torch.uint8, device="cuda")  # asks
    except torch.cuda.OutOfMemoryError:
        return {"stats": stats(), "snapshots": [snapshot()]}
    raise AssertionError("the request was granted")


def plain() -> Figures:
    """For the allocators that keep no statistics, or other ones: the peak is 3 + 5 MiB, after 3 allocations."""
    first = torch.empty(3 * MIB, dtype=torch.uint8, device="cuda")
    second = torch.empty(5 * MIB, dtype=torch.uint8, device="cuda")
    del first, second
    torch.empty(7 * MIB, dtype=torch.uint8, device="cuda")
    return {}


def timed(history: str) -> Figures:
    if history == "history":
        torch.cuda.memory._record_memory_history(max_entries=100_000)
    first, second, batch = halves("transformer")
    model, batch = nn.Sequential(first, second).cuda(), batch[:4].cuda()
    optimizer = torch.optim.Adam(model.parameters())
    times = []
    for _ in range(200):
        start = time.perf_counter()
        model(batch).square().mean().backward()
        optimizer.step()
        optimizer.zero_grad()
        torch.cuda.synchronize()
        times.append(time.perf_counter() - start)
    return {"seconds": sorted(times)[len(times) // 2]}


def machine() -> Figures:
    names = [torch.cuda.get_device_name(device) for device in range(torch.cuda.device_count())]
    return {"torch": torch.__version__, "cuda": torch.version.cuda, "cards": names}


if __name__ == "__main__":
    print(json.dumps(globals()[sys.argv[1]](*sys.argv[2:])))
