"""Programs that would notice a look at their objects, or that make one hard. Each leaks, so that looks happen."""

import gc
import os
import signal
import sys
import threading

import torch
from forked import run_each
from torch import nn


def leak(turns=6, kept=None):
    kept, weight = [] if kept is None else kept, torch.ones(8, requires_grad=True)
    for _ in range(turns):
        (weight * 2).sum().backward()
        kept.append(torch.ones(1000))
    return kept


def leak_garbage(turns=6):
    """Nothing leads to these blocks, so the look goes through every object."""
    weight = torch.ones(8, requires_grad=True)
    for _ in range(turns):
        (weight * 2).sum().backward()
        cycle = [torch.ones(1000)]
        cycle.append(cycle)


def from_many_places(work, places):
    """Each place is a new stack, which gets a look of its own."""
    for place in range(places):
        eval(compile("work()", f"<place {place}>", "eval"), {"work": work})


def notices_everything():
    calls, collections = [], []

    def trap(name):
        return lambda *arguments: calls.append(name)

    methods = ["__getattribute__", "__len__", "__iter__", "__getitem__", "__repr__", "__str__", "items", "keys"]
    traps = {name: trap(name) for name in methods}
    meta = type("Meta", (type,), {"__instancecheck__": trap("isinstance"), "__eq__": trap("=="), "__hash__": id})
    kept = []
    sensitive = [meta("Trap", (base,), dict(traps))() for base in (dict, list, object)]
    list.append(sensitive[1], kept)
    del kept
    plain = type("Plain", (), {})()
    plain.tensor = torch.ones(5)
    leak(1)
    gc.collect()
    gc.callbacks.append(lambda phase, info: collections.append((phase, info["generation"])))
    gc.set_threshold(2, 10**6)
    leak(kept=list.__getitem__(sensitive[1], 0))
    gc.set_threshold(10**6)
    leak_garbage()
    return {
        "calls": calls,
        "collections": collections,
        "counts": gc.get_count(),
        "references": [sys.getrefcount(plain), sys.getrefcount(plain.tensor)],
        "referents": [type(referent).__name__ for referent in gc.get_referents(plain)],
    }


def threads_that_train_meanwhile():
    stop = threading.Event()

    def work():
        model = nn.Sequential(nn.Linear(64, 64), nn.Tanh(), nn.Linear(64, 64))
        while not stop.is_set():
            x = torch.randn(8, 64)
            for _ in range(3):
                x = model(x)
            x.sum().backward()
            model.zero_grad()
            threading.Thread(target=lambda: torch.ones(3)).start()

    threads = [threading.Thread(target=work) for _ in range(3)]
    for thread in threads:
        thread.start()
    from_many_places(leak, 10)
    gc.disable()
    leak_garbage()
    stop.set()
    for thread in threads:
        thread.join()


def inside_a_constructor():
    """From 3.13 on, calling a class many times puts a frame under __init__'s that is only partly filled in."""

    class Job:
        def __init__(self, turns):
            if turns:
                leak(turns)

    def start(turns):
        Job(turns)

    def attempt(litter):
        litter()
        start(6)

    for _ in range(50):
        start(0)
    for variables in range(12):
        # Each leaves another field of an older frame where that frame's globals will be.
        litter = eval(f"lambda {''.join(f'v{i}=0,' for i in range(variables))}: (lambda: (lambda: 0)())()")
        eval(compile("attempt(litter)", f"<place {variables}>", "eval"), {"attempt": attempt, "litter": litter})


def thread_with_a_small_stack():
    threading.stack_size(64 << 10)
    thread = threading.Thread(target=leak)
    thread.start()
    thread.join()


def signals():
    handled = []
    signal.signal(signal.SIGALRM, lambda number, frame: handled.append(torch.ones(1).item()))
    signal.setitimer(signal.ITIMER_REAL, 0.002, 0.002)
    from_many_places(leak, 5)
    while not handled:
        leak(1)
    signal.setitimer(signal.ITIMER_REAL, 0)


def forks():
    kept = leak()
    pid = os.fork()
    if not pid:
        leak(kept=kept)
        os._exit(0)
    assert os.waitpid(pid, 0)[1] == 0


def finalizers_that_make_tensors():
    """These looks run inside a collection, with objects half taken apart."""
    kept = []

    class Mourned:
        def __del__(self):
            leak(1, kept)

    for _ in range(8):
        cycle = Mourned()
        cycle.itself = cycle
    del cycle
    gc.collect()


def frozen_objects():
    kept = []
    gc.freeze()
    leak(kept=kept)


def greenlets():
    import greenlet

    def work():
        kept = []
        for _ in range(8):
            leak(1, kept)
            greenlet.getcurrent().parent.switch()

    workers = [greenlet.greenlet(work) for _ in range(3)]
    for _ in range(8):
        for worker in workers:
            worker.switch()


def millions_of_objects():
    gc.disable()
    dataset = [[] for _ in range(20_000_000)]
    leak()
    leak_garbage()
    return {"objects": len(dataset)}


run_each({name: value for name, value in globals().items() if callable(value)})
