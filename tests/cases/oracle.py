"""Measure a case without editing it, and print the figures as JSON.

    python oracle.py CASE.py [--fixed] [--steps N] [--lines | --rss]

By default the case runs under torch.profiler and its raw allocation events are replayed.
--lines also charges each allocation to the innermost line of the case that was running.
--rss runs without the profiler, whose own records would count, and reads process memory.
"""

import argparse
import collections
import contextlib
import ctypes
import json
import re
import resource
import runpy
import sys
from pathlib import Path

import psutil
import torch
from torch._C._profiler import _EventType, _RecordFunctionFast

LINE_MARK = "case-line:"


def run_case(path, fixed, steps):
    """Run the case and return its globals, which keep whatever it left behind alive."""
    sys.argv = [path] + ["--fixed"] * fixed
    with contextlib.redirect_stdout(sys.stderr):
        if steps is None:
            return runpy.run_path(path, run_name="__main__")
        source, found = re.subn(r"(?m)^STEPS = \d+$", f"STEPS = {steps}", Path(path).read_text())
        if found != 1:
            raise SystemExit(f"{path}: expected one top-level 'STEPS = N'")
        namespace = {"__name__": "__main__", "__file__": path}
        exec(compile(source, path, "exec"), namespace)
        return namespace


def line_marker(path):
    """A trace function that logs a profiler event whenever the innermost case line changes."""

    def trace(frame, event, arg):
        if frame.f_code.co_filename != path:
            return None
        if event == "return":
            frame = frame.f_back
            while frame and frame.f_code.co_filename != path:
                frame = frame.f_back
        with _RecordFunctionFast(f"{LINE_MARK}{frame.f_lineno if frame else 0}"):
            pass
        return trace

    return trace


def events_in_order(profile):
    pending = list(reversed(profile.profiler.kineto_results.experimental_event_tree()))
    events = []
    while pending:
        event = pending.pop()
        pending.extend(reversed(event.children))
        if event.tag == _EventType.Allocation or event.name.startswith(LINE_MARK):
            events.append(event)
    return sorted(events, key=lambda event: event.start_time_ns)


def measure_tensors(path, fixed, steps, lines):
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU], profile_memory=True) as profile:
        if lines:
            sys.settrace(line_marker(path))
        kept = run_case(path, fixed, steps)
        sys.settrace(None)

    blocks, by_line, at_peak = {}, collections.Counter(), {}
    line = count = total = live = peak = unmatched = 0
    for event in events_in_order(profile):
        if event.tag != _EventType.Allocation:
            line = int(event.name[len(LINE_MARK) :])
            continue
        address, size = event.extra_fields.ptr, event.extra_fields.alloc_size
        if size > 0:
            unmatched += address in blocks
            blocks[address] = size, line
            by_line[line] += size
            count, total, live = count + 1, total + size, live + size
            if live > peak:
                peak, at_peak = live, dict(by_line)
        elif address in blocks:
            size, owner = blocks.pop(address)
            by_line[owner] -= size
            live -= size
        else:
            unmatched += 1
    result = {
        "steps": kept["STEPS"],
        "allocations": count,
        "allocated_bytes": total,
        "peak_bytes": peak,
        "end_bytes": live,
        "unmatched_events": unmatched,
    }
    if lines:
        result["peak_by_line"] = {n: size for n, size in sorted(at_peak.items()) if size}
        result["end_by_line"] = {n: size for n, size in sorted(by_line.items()) if size}
    return result


class Mallinfo2(ctypes.Structure):
    _fields_ = [
        (name, ctypes.c_size_t)
        for name in [
            "arena",
            "ordblks",
            "smblks",
            "hblks",
            "hblkhd",
            "usmblks",
            "fsmblks",
            "uordblks",
            "fordblks",
            "keepcost",
        ]
    ]


def measure_process(path, fixed, steps):
    mallinfo2 = ctypes.CDLL(None).mallinfo2
    mallinfo2.restype = Mallinfo2
    kept = run_case(path, fixed, steps)
    process, heap = psutil.Process(), mallinfo2()
    workers = [child.memory_full_info() for child in process.children()]
    return {
        "steps": kept["STEPS"],
        "rss_bytes": process.memory_info().rss,
        "max_rss_bytes": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024,
        "malloc_used_bytes": heap.uordblks + heap.hblkhd,
        "malloc_free_bytes": heap.fordblks,
        "worker_rss_bytes": sum(worker.rss for worker in workers),
        "worker_private_bytes": sum(worker.uss for worker in workers),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("case")
    parser.add_argument("--fixed", action="store_true")
    parser.add_argument("--steps", type=int)
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("--lines", action="store_true")
    mode.add_argument("--rss", action="store_true")
    args = parser.parse_args()
    if args.rss:
        result = measure_process(args.case, args.fixed, args.steps)
    else:
        result = measure_tensors(args.case, args.fixed, args.steps, args.lines)
    print(json.dumps({"torch": torch.__version__, **result}))


if __name__ == "__main__":
    main()
