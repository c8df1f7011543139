"""Loops whose memory outside tensors grows, or seems to."""

import collections
import mmap
import random

import numpy as np
import torch
from torch import nn

from loops.parts import loop, training, update


@loop
def python_objects_kept():
    model, optimizer = training()
    kept = []
    for step in range(40):
        update(model, optimizer, torch.randn(16, 32))
        kept.append([float(i + step) for i in range(30_000)])  # python_objects_kept


@loop
def arrays_kept_while_training():
    model, optimizer = training()
    kept = []
    for _ in range(40):
        update(model, optimizer, torch.randn(512, 32))
        kept.append(np.ones(1 << 17))  # arrays_kept_while_training


@loop
def one_large_array_half_way():
    model, optimizer = training()
    for step in range(40):
        update(model, optimizer, torch.randn(512, 32))
        if step == 20:
            table = np.ones(1 << 23)
    return table


@loop
def strings_logged():
    model, optimizer = training()
    log = []
    for step in range(300):
        update(model, optimizer, torch.randn(16, 32))
        log.append(f"{step:3}" * 30_000)  # strings_logged


@loop
def arrays_kept_beside_a_small_leak():
    model, optimizer = training()
    kept = []
    for _ in range(40):
        update(model, optimizer, torch.randn(16, 32))
        kept.append(torch.zeros(10))
        kept.append(np.ones(1 << 17))  # arrays_kept_beside_a_small_leak


@loop
def arrays_kept_in_every_fifth_step():
    model, optimizer = training()
    kept = []
    for step in range(50):
        update(model, optimizer, torch.randn(256, 32))
        if step % 5 == 4:
            kept.append(np.ones(5 << 17))  # arrays_kept_in_every_fifth_step


@loop
def anonymous_mappings_kept():
    model, optimizer = training()
    kept = []
    for _ in range(40):
        update(model, optimizer, torch.randn(256, 32))
        kept.append(mmap.mmap(-1, 1 << 20, flags=mmap.MAP_PRIVATE))  # anonymous_mappings_kept
        kept[-1].write(bytes(1 << 20))


@loop
def kernels_cached_for_each_shape():
    model = nn.Sequential(nn.Conv2d(8, 16, 3), nn.ReLU(), nn.Conv2d(16, 16, 3))
    with torch.no_grad():
        for width in random.sample(range(20, 170), 150):
            model(torch.randn(2, 8, 12, width))  # kernels_cached_for_each_shape


@loop
def array_buffer_that_levels_off():
    model, optimizer = training()
    recent = collections.deque(maxlen=25)
    for _ in range(50):
        update(model, optimizer, torch.randn(256, 32))
        recent.append(np.ones(1 << 17))


@loop
def arrays_dropped_at_each_epoch():
    model, optimizer = training()
    for _ in range(3):
        kept = []
        for _ in range(15):
            update(model, optimizer, torch.randn(256, 32))
            kept.append(np.ones(1 << 17))
