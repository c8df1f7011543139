"""Loops of many shapes, healthy and not. Each runs in a forked child, so that torch is imported once.

Usage: loops.py [NAME...]. Prints {name: pid}. test_findings.py holds what each must report.
"""

import collections
import copy
import json
import os
import queue
import random
import sys
import threading

import numpy as np
import torch
import torch._dynamo  # The first optimizer imports it, which would cost every child a second.
from torch import nn
from torch.utils.checkpoint import checkpoint
from torch.utils.data import DataLoader, TensorDataset

LOOPS = {}


def loop(function):
    LOOPS[function.__name__] = function
    return function


def mlp(width=256):
    return nn.Sequential(nn.Linear(32, width), nn.ReLU(), nn.Linear(width, width), nn.ReLU(), nn.Linear(width, 8))


def update(model, optimizer, x):
    loss = model(x).square().mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()


def training():
    model = mlp()
    return model, torch.optim.Adam(model.parameters())


# Healthy loops.


@loop
def manual_sgd_without_modules():
    w1, w2 = torch.randn(32, 64, requires_grad=True), torch.randn(64, 1, requires_grad=True)
    x = torch.randn(128, 32)
    for _ in range(25):
        loss = ((x @ w1).tanh() @ w2).square().mean()
        loss.backward()
        with torch.no_grad():
            for w in (w1, w2):
                w -= 0.01 * w.grad
                w.grad = None


@loop
def one_line_of_training():
    model, x = mlp(), torch.randn(16, 32)
    for _ in range(17):
        model(x).sum().backward()


@loop
def one_line_of_inference():
    model = mlp()
    with torch.inference_mode():
        for x in torch.randn(23, 16, 32):
            model(x)


@loop
def generator_and_discriminator():
    generator, critic = nn.Linear(8, 32), mlp()
    first, second = torch.optim.Adam(generator.parameters()), torch.optim.Adam(critic.parameters())
    for _ in range(21):
        fake = generator(torch.randn(16, 8))
        second.zero_grad()
        critic(torch.randn(16, 32)).mean().backward()
        (-critic(fake.detach()).mean()).backward()
        second.step()
        first.zero_grad()
        critic(fake).mean().backward()
        first.step()


@loop
def epochs_with_evaluation():
    model, optimizer = training()
    data = TensorDataset(torch.randn(12 * 16, 32))
    for _ in range(3):
        for (x,) in DataLoader(data, batch_size=16, shuffle=True):
            update(model, optimizer, x)
        with torch.no_grad():
            outputs = [model(x) for (x,) in DataLoader(data, batch_size=4)]
        best = copy.deepcopy(model.state_dict())
    return outputs, best


@loop
def evaluation_first_in_every_tenth_step():
    model, optimizer = training()
    for step in range(35):
        if step % 10 == 0:
            with torch.no_grad():
                scores = [model(torch.randn(8, 32)) for _ in range(6)]
        update(model, optimizer, torch.randn(16, 32))
    return scores


@loop
def final_evaluation_collects_predictions():
    model, optimizer = training()
    for _ in range(20):
        update(model, optimizer, torch.randn(16, 32))
    with torch.no_grad():
        return [model(torch.randn(8, 32)).argmax(1) for _ in range(50)]


@loop
def every_other_update_skipped():
    model, optimizer = training()
    for step in range(30):
        x = torch.randn(16, 32)
        loss = model(x).square().mean()
        if step % 2:
            continue
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()


@loop
def one_backward_for_each_task():
    model = mlp()
    for _ in range(14):
        outputs = model(torch.randn(16, 32))
        for task in range(4):
            loss = outputs[:, task].mean()
            loss.backward(retain_graph=True)


@loop
def recurrent_with_two_lines_inside():
    cell, head = nn.RNNCell(8, 16), nn.Linear(16, 1)
    optimizer = torch.optim.SGD([*cell.parameters(), *head.parameters()], lr=0.01)
    state = torch.zeros(4, 16)
    for sequence in torch.randn(18, 10, 4, 8):
        state = state.detach()
        for frame in sequence:
            frame = frame * 2
            state = cell(frame, state)
        loss = head(state).mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()


@loop
def inference_over_layers():
    embed, layers = nn.Embedding(50, 32), [nn.Linear(32, 32) for _ in range(6)]
    with torch.no_grad():
        for tokens in torch.randint(50, (19, 16)):
            x = embed(tokens)
            for layer in layers:
                y = layer(x)
                x = x + y


@loop
def generation_with_a_growing_cache():
    model = mlp()
    with torch.no_grad():
        for _ in range(2):
            cache = torch.zeros(1, 32)
            for _ in range(20):
                token = model(cache)[-1:]
                cache = torch.cat([cache, token.repeat(1, 4)])


@loop
def closure_inside_the_optimizer():
    model = mlp()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)

    def closure():
        optimizer.zero_grad()
        loss = model(torch.randn(512, 32)).square().mean()
        loss.backward()
        return loss

    for _ in range(16):
        optimizer.step(closure)


@loop
def reentrant_checkpoints():
    blocks = [nn.Sequential(nn.Linear(32, 128), nn.ReLU(), nn.Linear(128, 32)) for _ in range(4)]
    for _ in range(13):
        x = torch.randn(64, 32, requires_grad=True)
        for block in blocks:
            x = checkpoint(block, x, use_reentrant=True)
        x.sum().backward()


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
def data_made_by_another_thread():
    model, optimizer = training()
    batches = queue.Queue(maxsize=4)
    threading.Thread(target=lambda: [batches.put(torch.randn(16, 32)) for _ in range(33)]).start()
    for _ in range(33):
        update(model, optimizer, batches.get())


@loop
def no_loop():
    layers = [nn.TransformerEncoderLayer(16, 2, 32) for _ in range(10)]
    nn.Sequential(nn.Embedding(10, 16), *layers)(torch.randint(10, (4, 4))).sum().backward()


# Tensors that pile up.


@loop
def leak_every_seventh_step():
    model, optimizer = training()
    kept = []
    for step in range(49):
        x = torch.randn(16, 32)
        update(model, optimizer, x)
        if step % 7 == 0:
            kept.append(torch.zeros(700))  # leak_every_seventh_step


@loop
def leak_that_starts_late():
    model, optimizer = training()
    kept = []
    for step in range(50):
        update(model, optimizer, torch.randn(16, 32))
        if step >= 30:
            kept.append(torch.zeros(100))  # leak_that_starts_late


@loop
def leak_beside_a_window_on_one_line():
    model, optimizer = training()
    window, kept = collections.deque(maxlen=8), []
    for _ in range(40):
        a, b = (torch.randn(64, 32) for _ in range(2))  # leak_beside_a_window_on_one_line
        window.append(a)
        kept.append(b)
        update(model, optimizer, a)


@loop
def hook_keeps_outputs():
    model, optimizer = training()
    kept = []
    model[1].register_forward_hook(lambda module, inputs, output: kept.append(output.detach()))
    for _ in range(20):
        loss = model(torch.randn(16, 32)).sum()  # hook_keeps_outputs
        loss.backward()
        optimizer.step()


@loop
def gradients_kept():
    model, optimizer = training()
    kept = []
    for _ in range(20):
        optimizer.zero_grad()
        loss = model(torch.randn(16, 32)).sum()
        loss.backward()  # gradients_kept
        kept.append(model[2].weight.grad)
        optimizer.step()


@loop
def state_not_detached():
    weight = torch.randn(64, 64, requires_grad=True)
    state = torch.zeros(32, 64)
    for _ in range(20):
        state = torch.tanh(state @ weight)  # state_not_detached
        state.sum().backward(retain_graph=True)


@loop
def snapshot_at_each_epoch():
    model, optimizer = training()
    snapshots = []
    for _ in range(6):
        for _ in range(5):
            update(model, optimizer, torch.randn(16, 32))
        snapshots.append(model[0].weight.detach().clone())  # snapshot_at_each_epoch


@loop
def leak_without_a_model():
    kept = []
    for _ in range(26):
        kept.append(torch.ones(1000))  # leak_without_a_model


@loop
def leak_until_killed():
    model, optimizer = training()
    kept = []
    for step in range(100):
        kept.append(torch.zeros(1000))  # leak_until_killed
        if step == 30:
            os.kill(os.getpid(), 9)
        update(model, optimizer, torch.randn(16, 32))


@loop
def validation_graph_after_training():
    model, optimizer = training()
    for _ in range(20):
        update(model, optimizer, torch.randn(16, 32))
    total = 0
    for x in torch.randn(12, 128, 32):
        output = model(x)  # validation_graph_after_training
        total = total + output.sum()  # extends the validation graph


@loop
def evaluation_without_no_grad_in_each_epoch():
    model, optimizer = training()
    for _ in range(3):
        for _ in range(8):
            update(model, optimizer, torch.randn(16, 32))
        model(torch.randn(4096, 32)).argmax(1)  # evaluation_without_no_grad_in_each_epoch


# Memory outside tensors.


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


def main():
    torch.set_num_threads(1)
    pids = {}
    for name in sys.argv[1:] or LOOPS:
        pids[name] = os.fork()
        if not pids[name]:
            torch.manual_seed(0)
            random.seed(0)
            LOOPS[name]()
            os._exit(0)
        _, status = os.waitpid(pids[name], 0)
        assert status == (9 if name == "leak_until_killed" else 0), name
    print(json.dumps(pids))


main()
