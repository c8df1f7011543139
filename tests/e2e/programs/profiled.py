"""torch.profiler's view of memory, which the tests take as the truth."""

import contextlib

import torch
from torch._C._profiler import _EventType


@contextlib.contextmanager
def profiled():
    """Gives a dict that, after the block, has its allocations' sizes in order and their peak."""
    figures = {}
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU], profile_memory=True) as profile:
        yield figures
    events, pending = [], profile.profiler.kineto_results.experimental_event_tree()[::-1]
    while pending:
        event = pending.pop()
        pending += event.children[::-1]
        if event.tag == _EventType.Allocation:
            events.append(event)
    sizes, live, level, peak = [], {}, 0, 0
    for event in sorted(events, key=lambda event: event.start_time_ns):
        address, size = event.extra_fields.ptr, event.extra_fields.alloc_size
        if size > 0:
            sizes.append(size)
            live[address] = size
            level += size
            peak = max(peak, level)
        else:
            level -= live.pop(address, 0)
    figures.update(sizes=sizes, peak=peak)
