"""The measured process. Usage: python -m bench.suite.worker [torch-profiler|cuda-history|cuda-history-python]

Obeys one command per line of stdin (`begin WORKLOAD`, `step`, `end`) and answers each with one line, so that the driver
can make two processes take turns.
"""

from __future__ import annotations

import contextlib
import json
import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Callable

import torch
from torch import nn

from bench import bench
from bench.suite.process import ANSWER

CORES = sorted(os.sched_getaffinity(0))


@dataclass(frozen=True)
class Workload:
    step: Callable[[], object]
    allocations: int = 0  # per step and thread; 0 where it is not known without tracing


def bert() -> Workload:
    """Fine-tuning of the pretrained BERT-Tiny's two layers. The embedding is frozen, to keep page faults out."""
    from transformers import AutoModel

    model = AutoModel.from_pretrained("google/bert_uncased_L-2_H-128_A-2")
    model.train().embeddings.requires_grad_(False)
    optimizer = torch.optim.AdamW(model.encoder.parameters(), lr=1e-5)
    tokens = torch.randint(30_000, (2, 16))

    def step() -> None:
        optimizer.zero_grad()
        first, second = model(tokens).last_hidden_state.mean(1)
        torch.cosine_similarity(first, second, dim=0).backward()
        optimizer.step()

    return Workload(step)


def cuda() -> Workload:
    """A transformer whose blocks are large enough for MEMTRACE_NATIVE=auto to consider a C++ stack."""
    layer = nn.TransformerEncoderLayer(512, 8, 2048, dropout=0.0, batch_first=True, device="cuda")
    model = nn.TransformerEncoder(layer, 4, enable_nested_tensor=False)
    optimizer = torch.optim.AdamW(model.parameters())
    inputs = torch.empty(8, 256, 512, device="cuda")

    def step() -> None:
        optimizer.zero_grad()
        model(inputs).sum().backward()
        optimizer.step()

    step()
    before = torch.cuda.memory_stats()["allocation.all.allocated"]
    step()
    return Workload(step, torch.cuda.memory_stats()["allocation.all.allocated"] - before)


def threads(count: int) -> Workload:
    """Threads that allocate at once. torch.diff loops in C++ without the GIL, and allocates once per order."""
    orders, calls = 1000, 4
    pool = ThreadPoolExecutor(count)

    def allocate(index: int) -> None:
        os.sched_setaffinity(0, {CORES[-1 - index % len(CORES)]})
        values = torch.empty(orders + 1, dtype=torch.uint8)
        for _ in range(calls):
            torch.diff(values, n=orders)

    return Workload(lambda: list(pool.map(allocate, range(count))), orders * calls)


WORKLOADS: dict[str, Callable[[], Workload]] = {
    "tiny": lambda: Workload(bench.tiny()[0], 10_000),
    "gpt": lambda: Workload(bench.gpt()[0]),
    "conv": lambda: Workload(bench.conv()[0]),
    "threads1": lambda: threads(1),
    "threads2": lambda: threads(2),
    "bert": bert,
    "cuda": cuda,
}


def answer(**fields: float) -> None:
    print(ANSWER, json.dumps(fields), flush=True)


def peak_rss() -> int:
    status = Path("/proc/self/status").read_text()
    return int(status.split("VmHWM:")[1].split()[0]) * 1024


def main() -> None:
    # Only this thread is pinned: a tool's own threads and processes may use the other cores, as they would in real use.
    os.sched_setaffinity(0, {CORES[-1]})
    built: dict[str, Workload] = {}
    profiling = contextlib.ExitStack()
    answer(pid=os.getpid())
    for command, *names in map(str.split, sys.stdin):
        if command == "begin":
            if names[0] not in built:
                built[names[0]] = WORKLOADS[names[0]]()
                built[names[0]].step()
            workload = built[names[0]]
            if "torch-profiler" in sys.argv:
                profiling.enter_context(torch.profiler.profile(profile_memory=True, with_stack=True))
            elif "cuda-history" in sys.argv:
                torch.cuda.memory._record_memory_history()
            elif "cuda-history-python" in sys.argv:
                torch.cuda.memory._record_memory_history(stacks="python")
            answer(allocations=workload.allocations)
        elif command == "step":
            start = time.perf_counter()
            workload.step()
            answer(seconds=time.perf_counter() - start)
        else:
            profiling.close()
            answer(rss=peak_rss())


if __name__ == "__main__":
    main()
