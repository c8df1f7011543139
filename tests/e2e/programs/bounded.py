"""Loops that keep a bounded number of results, and some like them that keep ever more."""

import collections
import functools
import random

import forked
import torch


def best(kept, result, chance, size):
    return sorted([*kept, (chance.random(), result)], key=lambda pair: pair[0])[:size]


def latest(kept, result, chance, size):
    return collections.deque([*kept, result], maxlen=size)


def random_slot(kept, result, chance, size):
    if len(kept) == size:
        kept.pop(chance.randrange(size))
    return [*kept, result]


def unbounded_sample(kept, result, chance, size):
    return [*kept, result] if chance.random() < 1 / size else kept


def loop(keep, size, steps, seed):
    chance, weight, kept = random.Random(seed), torch.randn(8, 8, requires_grad=True), []
    for _ in range(steps):
        result = torch.randn(4, 8) @ weight
        result.sum().backward()
        kept = keep(kept, result.detach(), chance, size)


LOOPS = [
    *((best, 5, steps, seed) for steps in (20, 60, 400) for seed in range(10)),
    *((best, size, 120, seed) for size in (1, 3, 20) for seed in range(3)),
    *((keep, 10, 100, seed) for keep in (latest, random_slot) for seed in range(3)),
    *((unbounded_sample, size, 120, seed) for size in (1, 2) for seed in range(3)),
]
forked.run_each(
    {f"{keep.__name__}-{rest}": functools.partial(loop, keep, *rest) for keep, *rest in LOOPS},
)
