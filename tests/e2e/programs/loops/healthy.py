"""Healthy loops that look like leaks."""

import collections
import functools
import random

import torch
from torch import nn

from loops.parts import loop, mlp, training, update


@loop
def optimizer_state_made_expert_by_expert():
    experts = nn.ModuleList(nn.Linear(32, 32) for _ in range(24))
    optimizer = torch.optim.Adam(experts.parameters())
    for expert in experts:
        expert(torch.randn(8, 32)).sum().backward()
        optimizer.step()
        optimizer.zero_grad(set_to_none=False)
    return optimizer


@loop
def reservoir_replaced_at_random():
    model, optimizer = training()
    reservoir = []
    for _ in range(60):
        x = torch.randn(64, 32)
        if len(reservoir) < 20:
            reservoir.append(x)
        else:
            reservoir[random.randrange(20)] = x
        update(model, optimizer, x)


@loop
def window_that_fills_late():
    model, optimizer = training()
    window = collections.deque(maxlen=32)
    for _ in range(40):
        window.append(torch.randn(64, 32))
        update(model, optimizer, window[-1])


@loop
def cache_filled_in_the_first_epoch():
    model, optimizer = training()
    cache = {}
    for step in range(30):
        if step % 20 not in cache:
            cache[step % 20] = torch.randn(64, 32)
        update(model, optimizer, cache[step % 20])


@loop
def outputs_cleared_each_epoch():
    model, optimizer = training()
    for epoch in range(2):
        outputs = []
        for _ in range(15 + epoch):
            x = torch.randn(random.randint(8, 64), 32)
            outputs.append(x * 2)
            update(model, optimizer, x)


@loop
def history_of_lbfgs():
    model, x, y = mlp(16), torch.randn(256, 32), torch.randn(256, 8)
    optimizer = torch.optim.LBFGS(model.parameters(), max_iter=1, lr=0.1)

    def closure():
        optimizer.zero_grad()
        loss = (model(x) - y).square().mean()
        loss.backward()
        return loss

    for _ in range(30):
        optimizer.step(closure)


@loop
def layers_unfrozen_one_by_one():
    model = nn.Sequential(*[nn.Linear(32, 32) for _ in range(8)]).requires_grad_(False)
    optimizer = torch.optim.AdamW(model.parameters())
    for step in range(32):
        model[7 - step // 4].requires_grad_(True)
        update(model, optimizer, torch.randn(16, 32))


@loop
def best_weights_kept():
    model, optimizer = training()
    best = []
    for _ in range(40):
        update(model, optimizer, torch.randn(16, 32))
        best = sorted([*best, (random.random(), model[0].weight.detach().clone())], key=lambda pair: pair[0])[:5]


@loop
def mask_cached_for_each_length():
    model, optimizer = training()
    mask = functools.cache(lambda length: torch.ones(length, 32))
    for _ in range(80):
        length = random.randint(1, 12)
        update(model, optimizer, torch.randn(length, 32) * mask(length))


@loop
def metrics_flushed_every_tenth_step():
    model, optimizer = training()
    losses = []
    for step in range(47):
        x = torch.randn(16, 32)
        update(model, optimizer, x)
        losses.append(x.mean())
        if step % 10 == 9:
            losses.clear()


@loop
def one_long_accumulation():
    model, optimizer = training()
    for _ in range(20):
        model(torch.randn(16, 32)).mean().backward()
    optimizer.step()


@loop
def dataset_made_item_by_item():
    model, optimizer = training()
    data = []
    for _ in range(200):
        x = torch.randn(16, 32)
        data.append(x / x.norm())
    for x in data[:20]:
        update(model, optimizer, x)


@loop
def rollouts_then_updates():
    policy, optimizer = training()
    for _ in range(4):
        rollout = []
        with torch.no_grad():
            for _ in range(30):
                state = torch.randn(1, 32)
                rollout.append((state, policy(state)))
        for _ in range(5):
            update(policy, optimizer, torch.cat([state for state, _ in rollout]))


@loop
def evaluation_only_at_the_end_of_the_loop():
    model, optimizer = training()
    for step in range(25):
        update(model, optimizer, torch.randn(16, 32))
        if step % 12 == 0:
            with torch.no_grad():
                outputs = []
                for _ in range(40):
                    outputs.append(model(torch.randn(8, 32)))


@loop
def queue_that_fills_slowly():
    model, optimizer = training()
    recent = collections.deque(maxlen=6)
    for step in range(50):
        update(model, optimizer, torch.randn(16, 32))
        if step % 5 == 0:
            recent.append(torch.randn(64, 32))


@loop
def history_cut_to_a_window():
    model, optimizer = training()
    history = torch.empty(0, 32)
    for _ in range(30):
        x = torch.randn(16, 32)
        update(model, optimizer, x)
        history = torch.cat([history, x])[-320:]


@loop
def features_joined_in_ever_longer_batches():
    model, optimizer = training()
    for rows in range(4, 34):
        x = torch.randn(rows, 16)
        x = torch.cat([x, x], dim=1)
        update(model, optimizer, x)


@loop
def weights_loaded_shard_by_shard():
    layers = []
    for _ in range(12):
        layer = nn.Linear(64, 64)
        layer.weight.data = torch.randn(64, 64)
        layers.append(layer)
