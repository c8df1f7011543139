"""Finds the smallest card for a job by putting its requests to PyTorch's allocator again, at other capacities.

That takes milliseconds where running the job again takes seconds. A replay must first reproduce the run that it was
recorded from. Where it cannot, as with CUDA graphs, `memtrace fit` runs the job itself instead.
"""

from __future__ import annotations

import bisect
import contextlib
import gc
import importlib
import json
from typing import Any

import torch

from .. import estimates, result, stand_in, tracer
from . import course

_MOST_EVENTS = 5_000_000
_PAGE = 2 << 20
# A request is a kind, an address, a size and a stream. _AWAIT is a block's release by the job, where _FREE has to wait
# for another stream. The size of _OUTSIDE is what the estimates outside the allocator come to from then on.
_ALLOCATE, _FREE, _EMPTY_CACHE, _AWAIT, _OUTSIDE, _WORKSPACE = range(6)
# Leaving repeated requests out moves what a replay reserves by a little. More than this share means that it has failed.
_TOLERANCE = 0.01


def configure(settings: str) -> None:
    setter = getattr(torch._C, "_accelerator_setAllocatorSettings", None)
    (setter or torch._C._cuda_cudaCachingAllocator_set_allocator_settings)(settings)


def _events(card: int) -> int:
    """How many blocks the card has allocated and freed."""
    count = torch._C._cuda_memoryStats(card)["active"]["all"]
    return int(count["allocated"] + count["freed"])


def _reserved() -> list[int]:
    return [torch.cuda.memory_reserved(card) for card in estimates.cards()]


def _without_repeats(requests: list[tuple[int, ...]]) -> list[tuple[int, ...]]:
    """Leaves out the blocks that came and went within one stretch of steps in which nothing new happened."""
    edges = [edge for span in course.quiet_spans for edge in span]
    kept: dict[int, tuple[int, ...]] = {}
    made: dict[int, tuple[int, int]] = {}  # by address: the place of the request, and its stretch
    awaited: dict[int, int] = {}
    allocations = 0
    for place, request in enumerate(requests):
        kind, address = request[:2]
        stretch = bisect.bisect_right(edges, allocations)
        if kind in (_ALLOCATE, _WORKSPACE):
            made[address] = place, stretch
            allocations += 1
        elif kind == _FREE and stretch % 2 == 1 and made[address][1] == stretch:
            del kept[made[address][0]]
            kept.pop(awaited.pop(address, -1), None)
            continue
        elif kind == _AWAIT:
            awaited[address] = place
        elif kind == _FREE:
            awaited.pop(address, None)
        kept[place] = request
    return list(kept.values())


class Recording:
    def __init__(self) -> None:
        self._emptied: list[list[int]] = []  # at each empty_cache(): the events of each card
        self._outside: list[dict[int, int]] = [{} for _ in estimates.cards()]  # the estimates, after so many events
        empty_cache = torch._C._cuda_emptyCache

        def note_empty_cache() -> None:
            self._emptied.append([_events(card) for card in estimates.cards()])
            empty_cache()

        def note_outside(sizes: list[int]) -> None:
            for card, size in enumerate(sizes):
                changes, events = self._outside[card], _events(card)
                changes[events] = max(size, changes.get(events, 0))

        torch._C._cuda_emptyCache = note_empty_cache
        if torch.cuda.get_allocator_backend() == "native":
            estimates.on_change.append(note_outside)
            torch.cuda.memory._record_memory_history("all", context=None, max_entries=_MOST_EVENTS)

    def _requests(self, card: int, history: list[dict[str, Any]]) -> list[tuple[int, ...]]:
        requests: list[tuple[int, ...]] = []
        emptied = {counts[card] for counts in self._emptied}
        outside = dict(self._outside[card])
        kinds = {"alloc": _ALLOCATE, "free_requested": _AWAIT, "free_completed": _FREE}
        count = 0
        for event in history:
            if (kind := kinds.get(event["action"])) is None:
                continue
            address, size = event["addr"], event["size"]
            if kind == _FREE and requests and requests[-1][:2] == (_AWAIT, address):
                requests.pop()
                if requests and requests[-1][:2] == (_ALLOCATE, address) and stand_in.is_optional_workspace(size):
                    requests[-1] = (_WORKSPACE, *requests[-1][1:])
            if kind != _AWAIT:
                if count in emptied:
                    requests.append((_EMPTY_CACHE, 0, 0, 0))
                if count in outside:
                    requests.append((_OUTSIDE, 0, outside.pop(count), 0))
                count += 1
            requests.append((kind, address, size, event["stream"]))
        return requests + [(_OUTSIDE, 0, size, 0) for size in outside.values()]

    def _is_whole(self, card: int, requests: list[tuple[int, ...]]) -> bool:
        allocations = torch._C._cuda_memoryStats(card)["allocation"]["all"]["allocated"]
        return bool(sum(request[0] in (_ALLOCATE, _WORKSPACE) for request in requests) == allocations)

    def save(self) -> None:
        if torch.cuda.get_allocator_backend() != "native":
            return
        gc.disable()  # The job is over, and the snapshot's many objects would start a collection of all that it has.
        snapshot = torch._C._cuda_memorySnapshot(*([None] if torch.__version__ >= "2.8" else []))
        requests = [self._requests(card, history) for card, history in enumerate(snapshot["device_traces"])]
        has_private_pools = any(tuple(segment["segment_pool_id"]) != (0, 0) for segment in snapshot["segments"])
        if has_private_pools or not all(self._is_whole(card, each) for card, each in enumerate(requests)):
            return
        requests = [
            _without_repeats(each) if tracer.totals(card, card).allocations == tracer.totals().allocations else each
            for card, each in enumerate(requests)
        ]
        free, capacity = torch.cuda.mem_get_info()
        settings = snapshot["allocator_settings"]
        record = {
            "requests": requests,
            "reserved": _reserved(),
            "capacity": capacity,
            # The context, and what extensions have allocated for themselves.
            "outside": capacity - free - torch.cuda.memory_reserved() - estimates.held()[torch.cuda.current_device()],
            "settings": settings.get("PYTORCH_CUDA_ALLOC_CONF") or settings.get("PYTORCH_ALLOC_CONF") or "",
        }
        with open(result.path("requests"), "w") as file:
            file.write(json.dumps(record))


def _least(requests: list[list[int]]) -> int:
    """The peak of what the job cannot do without. No allocator could do with less."""
    sizes: dict[int, int] = {}
    live = outside = peak = 0
    for kind, address, size, _ in requests:
        if kind == _ALLOCATE:
            sizes[address] = size
            live += size
        elif kind in (_AWAIT, _FREE):
            live -= sizes.pop(address, 0)
        elif kind == _OUTSIDE:
            outside = size
        peak = max(peak, live + outside)
    return peak


class _Replay:
    def __init__(self, path: str) -> None:
        with open(path) as file:
            self.record = json.load(file)
        torch.cuda.init()
        free, capacity = torch.cuda.mem_get_info()
        self._libraries = self.record["outside"] - (capacity - free)
        self.reserved: list[int] = []
        self.highest = 0
        self.least = self.record["outside"] + max(map(_least, self.record["requests"]))

    def fits(self, capacity: int) -> bool:
        if capacity <= self.record["outside"]:
            return False
        self.reserved = []
        self.highest = 0
        return all(self._fits_on_a_card(requests, capacity) for requests in self.record["requests"])

    def _fits_on_a_card(self, requests: list[list[int]], capacity: int) -> bool:
        """The first card serves for each in turn, since a remedy's run may have had more than this process has."""
        allocate, free = torch._C._cuda_cudaCachingAllocator_raw_alloc, torch._C._cuda_cudaCachingAllocator_raw_delete
        blocks: dict[int, int] = {}
        awaited: set[int] = set()
        outside = most_outside = 0

        def take(size: int, stream: int) -> int:
            try:
                return int(allocate(size, stream))
            except torch.cuda.OutOfMemoryError:
                if not awaited:
                    raise
            # Before it gives up, the allocator waits for the other streams, and empties its cache.
            while awaited:
                free(blocks.pop(awaited.pop()))
            torch.cuda.empty_cache()
            return int(allocate(size, stream))

        stand_in.resize(capacity - self._libraries)
        torch.cuda.reset_peak_memory_stats()
        try:
            for kind, address, size, stream in requests:
                if kind == _ALLOCATE:
                    blocks[address] = take(size, stream)
                elif kind == _FREE:
                    awaited.discard(address)
                    if address in blocks:
                        free(blocks.pop(address))
                elif kind == _WORKSPACE:
                    with contextlib.suppress(torch.cuda.OutOfMemoryError):
                        blocks[address] = take(size, stream)
                elif kind == _AWAIT:
                    awaited.add(address)
                elif kind == _OUTSIDE:
                    # Nobody empties the allocator's cache for the driver or a library.
                    if size - outside > torch.cuda.mem_get_info()[0]:
                        return False
                    outside, most_outside = size, max(most_outside, size)
                    stand_in.resize(capacity - self._libraries - outside)
                else:
                    torch.cuda.empty_cache()
            self.reserved.append(torch.cuda.memory_reserved())
            highest = torch.cuda.max_memory_reserved() + self.record["outside"] + most_outside
            self.highest = max(self.highest, highest)
            return True
        except torch.cuda.OutOfMemoryError:
            return False
        finally:
            for block in blocks.values():
                free(block)
            torch.cuda.empty_cache()


def smallest_card(path: str, expandable: bool, capacities: list[int], roomy: int) -> dict[str, Any]:
    """`capacities` are tried as well, the chosen card's first. Call this in a process that has not used CUDA."""
    replay = _Replay(path)
    settings = replay.record["settings"]
    configure(settings)
    if not replay.fits(replay.record["capacity"]):
        return {}
    if any(abs(new - old) > old * _TOLERANCE for new, old in zip(replay.reserved, replay.record["reserved"])):
        return {}
    if expandable:
        configure(importlib.import_module("..remedies.expandable_segments", __package__).added_to(settings))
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
