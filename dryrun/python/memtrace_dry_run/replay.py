"""Finds the smallest card for a job by putting its requests to PyTorch's allocator again, at other capacities.

That takes milliseconds where running the job again takes seconds. A replay must first reproduce the run that it was
recorded from. Where it cannot, as with CUDA graphs, `memtrace fit` runs the job itself instead.
"""

from __future__ import annotations

import json
import os
import re
from typing import Any

import torch

from . import own_code, stand_in

_MOST_EVENTS = 1_000_000
_PAGE = 2 << 20
_ALLOCATE, _FREE, _EMPTY_CACHE = range(3)
# A job that looks at the card's size may ask for something else on another.
_ADAPTS = re.compile(r"mem_get_info|total_memory|set_per_process_memory_fraction|device_map|max_memory$")


def configure(settings: str) -> None:
    setter = getattr(torch._C, "_accelerator_setAllocatorSettings", None)
    (setter or torch._C._cuda_cudaCachingAllocator_set_allocator_settings)(settings)


def with_expandable_segments(settings: str) -> str:
    others = [each for each in settings.split(",") if each.strip() and "expandable_segments" not in each]
    return ",".join([*others, "expandable_segments:True"])


def _cards() -> range:
    return range(torch._C._cuda_getDeviceCount())


def _reserved() -> list[int]:
    return [torch.cuda.memory_reserved(card) for card in _cards()]


class Recording:
    def __init__(self) -> None:
        self._emptied: list[list[int]] = []  # at each empty_cache(): how many blocks each card had allocated and freed
        empty_cache = torch._C._cuda_emptyCache

        def note_empty_cache() -> None:
            counts = [torch._C._cuda_memoryStats(card)["active"]["all"] for card in _cards()]
            self._emptied.append([count["allocated"] + count["freed"] for count in counts])
            empty_cache()

        torch._C._cuda_emptyCache = note_empty_cache
        if torch.cuda.get_allocator_backend() == "native":
            torch.cuda.memory._record_memory_history("all", context=None, max_entries=_MOST_EVENTS)

    def _requests(self, card: int, history: list[dict[str, Any]]) -> list[tuple[int, ...]]:
        requests: list[tuple[int, ...]] = []
        emptied = {counts[card] for counts in self._emptied}
        events = (event for event in history if event["action"] in ("alloc", "free_completed"))
        for count, event in enumerate(events):
            if count in emptied:
                requests.append((_EMPTY_CACHE, 0, 0, 0))
            requests.append(
                (_ALLOCATE if event["action"] == "alloc" else _FREE, event["addr"], event["size"], event["stream"])
            )
        return requests

    def _is_whole(self, card: int, requests: list[tuple[int, ...]]) -> bool:
        allocations = torch._C._cuda_memoryStats(card)["allocation"]["all"]["allocated"]
        return bool(sum(request[0] == _ALLOCATE for request in requests) == allocations)

    def save(self, path: str) -> None:
        if torch.cuda.get_allocator_backend() != "native":
            return
        snapshot = torch._C._cuda_memorySnapshot(*([None] if torch.__version__ >= "2.8" else []))
        requests = [self._requests(card, history) for card, history in enumerate(snapshot["device_traces"])]
        if (
            any(tuple(segment["segment_pool_id"]) != (0, 0) for segment in snapshot["segments"])
            or not all(self._is_whole(card, each) for card, each in enumerate(requests))
            or any(
                _ADAPTS.match(own_code.name_of(node) or getattr(node, "arg", "") or "") for _, node in own_code.nodes()
            )
        ):
            return
        free, capacity = torch.cuda.mem_get_info()
        settings = snapshot["allocator_settings"]
        record = {
            "requests": requests,
            "reserved": _reserved(),
            "capacity": capacity,
            "outside": capacity - free - torch.cuda.memory_reserved(),  # the context and other libraries
            "settings": settings.get("PYTORCH_CUDA_ALLOC_CONF") or settings.get("PYTORCH_ALLOC_CONF") or "",
        }
        with open(path, "w") as file:
            file.write(json.dumps(record))


class _Replay:
    def __init__(self, path: str) -> None:
        with open(path) as file:
            self.record = json.load(file)
        torch.cuda.init()
        free, capacity = torch.cuda.mem_get_info()
        self._libraries = self.record["outside"] - (capacity - free)
        self.reserved: list[int] = []
        self.highest = self.least = 0

    def fits(self, capacity: int) -> bool:
        if capacity <= self.record["outside"]:
            return False
        stand_in.resize(capacity - self._libraries)
        self.reserved = []
        self.highest = self.least = 0
        return all(self._fits_on(card, requests) for card, requests in enumerate(self.record["requests"]))

    def _fits_on(self, card: int, requests: list[list[int]]) -> bool:
        allocate, free = torch._C._cuda_cudaCachingAllocator_raw_alloc, torch._C._cuda_cudaCachingAllocator_raw_delete
        blocks: dict[int, int] = {}
        torch.cuda.set_device(card)
        torch.cuda.reset_peak_memory_stats()
        try:
            for kind, address, size, stream in requests:
                if kind == _ALLOCATE:
                    blocks[address] = allocate(size, stream)
                elif kind == _FREE:
                    free(blocks.pop(address))
                else:
                    torch.cuda.empty_cache()
            self.reserved.append(torch.cuda.memory_reserved())
            stats = torch.cuda.memory_stats()
            self.highest = max(self.highest, stats["reserved_bytes.all.peak"] + self.record["outside"])
            self.least = max(self.least, stats["requested_bytes.all.peak"] + self.record["outside"])
            return True
        except torch.cuda.OutOfMemoryError:
            return False
        finally:
            for block in blocks.values():
                free(block)
            torch.cuda.empty_cache()


def smallest_card(path: str, expandable: bool, capacities: list[int], roomy: int) -> dict[str, Any]:
    """`capacities` are tried as well, the chosen card's first. Call this in a process that has not used CUDA."""
    if not os.path.exists(path):
        return {}
    replay = _Replay(path)
    configure(replay.record["settings"])
    if not replay.fits(replay.record["capacity"]) or replay.reserved != replay.record["reserved"]:
        return {}
    if expandable:
        configure(with_expandable_segments(replay.record["settings"]))
    if (expandable or replay.record["capacity"] != roomy) and not replay.fits(roomy):
        return {}
    fails, fits = replay.least - 1, replay.highest
    verdicts = [capacity >= fits or (capacity > fails and replay.fits(capacity)) for capacity in capacities]
    # A larger card can fragment in another way and fail, so the answer is made to agree with the chosen card's.
    fails, fits = (fails, min(fits, capacities[0])) if verdicts[0] else (max(fails, capacities[0]), fits)
    while fits - fails > max(_PAGE, fits // 2000):
        middle = (fails + fits) // 2
        fails, fits = (fails, middle) if replay.fits(middle) else (middle, fits)
    return {"needs": fits, "fits": verdicts}
