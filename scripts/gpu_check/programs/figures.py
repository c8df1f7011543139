"""Asks PyTorch about its memory."""

from __future__ import annotations

import torch

from gpu_check.outcomes import Figures
from gpu_check.programs import MARK_BYTES

MIB = 1 << 20
# The arguments of torch.empty for a block of so many bytes.
BYTES = {"dtype": torch.uint8, "device": "cuda"}


def snapshot() -> list[Figures]:
    """The segments with their live blocks. Also marks this instant in the trace."""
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


def stats(cards: int = 1) -> list[Figures]:
    """memory_stats() of each card, under the names that memtrace's report gives the figures."""
    keys = {
        "peak_bytes": "allocated_bytes.all.peak",
        "reserved_peak_bytes": "reserved_bytes.all.peak",
        "allocations": "allocation.all.allocated",
    }
    return [{ours: torch.cuda.memory_stats(card)[key] for ours, key in keys.items()} for card in range(cards)]


def state() -> Figures:
    return {"stats": stats(), "snapshots": [snapshot()]}


def used_bytes() -> int:
    torch.cuda.synchronize()
    free, capacity = torch.cuda.mem_get_info()
    return int(capacity - free)


def outside_bytes() -> int:
    """What is in use on the card besides PyTorch's segments."""
    return used_bytes() - int(torch.cuda.memory_reserved())
