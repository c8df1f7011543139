"""Loops in which tensors pile up, at the line that is marked with the loop's name."""

import collections
import contextlib
import functools
import itertools
import os
import queue
import threading

import numpy as np
import torch
from torch import nn
from torch.utils.data import DataLoader

from loops.parts import loop, mlp, training, update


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
def losses_kept_as_tensors():
    model, optimizer = training()
    losses = []
    for _ in range(30):
        loss = model(torch.randn(16, 32)).mean()  # losses_kept_as_tensors
        loss.backward()
        optimizer.step()
        losses.append(loss)


@loop
def second_loss_never_backpropagated():
    model, optimizer = training()
    monitored = []
    for _ in range(24):
        output = model(torch.randn(64, 32))
        spread = output.exp()  # second_loss_never_backpropagated
        monitored.append(spread)
        output.mean().backward()
        optimizer.step()


@loop
def average_of_weights_not_detached():
    model, optimizer = training()
    average = torch.zeros(256, 32)
    for _ in range(25):
        update(model, optimizer, torch.randn(16, 32))
        decay = torch.full((256, 32), 0.9)  # average_of_weights_not_detached
        average = average.lerp(model[0].weight, decay)


@loop
def cache_keyed_by_tensor():
    model, optimizer = training()
    norm = functools.cache(lambda x: x.norm().item())
    for _ in range(30):
        x = torch.randn(16, 32)  # cache_keyed_by_tensor
        update(model, optimizer, x / norm(x))


@loop
def leak_in_each_evaluation():
    model, optimizer = training()
    kept = []
    for step in range(40):
        update(model, optimizer, torch.randn(16, 32))
        if step % 10 == 9:
            with torch.no_grad():
                for _ in range(5):
                    kept.append(model(torch.randn(100, 32)))  # leak_in_each_evaluation


@loop
def leak_in_each_of_three_epochs():
    model, optimizer = training()
    kept = []
    for _ in range(3):
        for _ in range(10):
            update(model, optimizer, torch.randn(16, 32))
        kept.append(torch.ones(3000))  # leak_in_each_of_three_epochs


@loop
def leak_of_varying_size():
    model, optimizer = training()
    kept = []
    for rows in [5, 60, 20, 35] * 8:
        x = torch.randn(rows, 32)  # leak_of_varying_size
        update(model, optimizer, x)
        kept.append(x)


@loop
def leak_in_five_steps():
    model, optimizer = training()
    kept = []
    for _ in range(5):
        update(model, optimizer, torch.randn(16, 32))
        kept.append(torch.ones(1000))  # leak_in_five_steps


@loop
def leak_under_accumulation():
    model, optimizer = training()
    kept = []
    for step in range(40):
        model(torch.randn(16, 32)).mean().backward()
        if step % 4 == 3:
            optimizer.step()
            optimizer.zero_grad()
            kept.append(model[0].bias.detach().clone())  # leak_under_accumulation


@loop
def leak_in_a_backward_hook():
    model, optimizer = training()
    kept = []
    model[0].weight.register_hook(lambda gradient: kept.append(gradient.abs()))  # leak_in_a_backward_hook
    for _ in range(20):
        update(model, optimizer, torch.randn(16, 32))


@loop
def leak_in_a_clone_of_a_gradient():
    model, optimizer = training()
    kept = []
    for _ in range(20):
        update(model, optimizer, torch.randn(16, 32))
        kept.append(model[0].bias.grad.clone())  # leak_in_a_clone_of_a_gradient


@loop
def small_gradient_kept():
    model, optimizer = training()
    kept = []
    for _ in range(20):
        x = torch.randn(4, 32, requires_grad=True)
        (slope,) = torch.autograd.grad(model(x).sum(), x)  # small_gradient_kept
        kept.append(slope)


@loop
def model_kept_from_each_trial():
    trials = []
    for _ in range(10):
        model = nn.Linear(32, 64, bias=False)  # model_kept_from_each_trial
        for _ in range(4):
            model(torch.randn(16, 32)).mean().backward()
        model.zero_grad()
        trials.append(model)


@loop
def leak_in_a_dataset():
    model, optimizer = training()
    seen = []

    class Items(torch.utils.data.Dataset):
        def __len__(self):
            return 100

        def __getitem__(self, index):
            seen.append(torch.randn(32))  # leak_in_a_dataset
            return seen[-1]

    for x in DataLoader(Items(), batch_size=4):
        update(model, optimizer, x)


@loop
def leak_on_a_logging_thread():
    model, optimizer = training()
    kept, work = [], queue.Queue()

    def log():
        while True:
            kept.append(work.get() * 2)  # leak_on_a_logging_thread
            work.task_done()

    threading.Thread(target=log, daemon=True).start()
    for _ in range(30):
        x = torch.randn(16, 32)
        update(model, optimizer, x)
        work.put(x)
        work.join()


@loop
def leak_for_each_request():
    model = mlp()
    sessions = {}

    @torch.no_grad()
    def serve(name):
        sessions[name] = model(torch.randn(16, 32))  # leak_for_each_request

    for name in range(30):
        serve(name)


@loop
def leak_in_one_line_of_inference():
    model, x, kept = mlp(), torch.randn(16, 32), []
    with torch.no_grad():
        for _ in range(30):
            kept.append(model(x))  # leak_in_one_line_of_inference


@loop
def leak_reached_by_many_paths():
    model, optimizer = training()
    kept = []

    def note():
        kept.append(torch.ones(100))  # leak_reached_by_many_paths

    for step in range(24):
        update(model, optimizer, torch.randn(16, 32))
        eval(compile("note()", f"<branch {step % 12}>", "eval"), {"note": note})


@loop
def leak_in_two_of_five_steps():
    model, optimizer = training()
    kept = []
    for step in range(40):
        update(model, optimizer, torch.randn(16, 32))
        if step % 5 < 2:
            kept.append(torch.ones(250))  # leak_in_two_of_five_steps


@loop
def leak_in_bursts():
    model, optimizer = training()
    kept = []
    for step in range(60):
        update(model, optimizer, torch.randn(16, 32))
        if step % 10 < 5:
            kept.append(torch.ones(250))  # leak_in_bursts


@loop
def leak_until_an_exception():
    model, optimizer = training()
    kept = []
    with contextlib.suppress(ZeroDivisionError):
        for step in itertools.count():
            kept.append(torch.ones(1000))  # leak_until_an_exception
            update(model, optimizer, torch.randn(16, 32) * (1 / (25 - step)))


@loop
def leak_in_inference_after_training():
    model, optimizer = training()
    for _ in range(10):
        update(model, optimizer, torch.randn(16, 32))
    kept = []
    with torch.no_grad():
        for _ in range(60):
            x = torch.randn(128, 32)  # leak_in_inference_after_training
            kept.append((x, model(x).sum().item()))


@loop
def one_backward_after_the_loop():
    model, total = mlp(), 0
    for _ in range(20):
        output = model(torch.randn(16, 32))  # one_backward_after_the_loop
        total = total + output.sum()
    total.backward()


@loop
def history_made_longer():
    model, optimizer = training()
    history = torch.empty(0, 32)
    for _ in range(30):
        x = torch.randn(16, 32)
        update(model, optimizer, x)
        history = torch.cat([history, x * 2])  # history_made_longer


@loop
def borrowed_arrays_kept():
    model, optimizer = training()
    kept = []
    for _ in range(30):
        kept.append(torch.from_numpy(np.ones((8192, 32), np.float32)))  # borrowed_arrays_kept
        update(model, optimizer, kept[-1][:16])


@loop
def leak_beside_one_line_of_inference():
    model, kept = mlp(), []
    with torch.no_grad():
        for step in range(40):
            output = model(torch.randn(16, 32))
            if step % 5 == 0:
                kept.append(output.clone())  # leak_beside_one_line_of_inference


@loop
def leak_in_the_second_stage():
    model, optimizer = training()
    for _ in range(30):
        update(model, optimizer, torch.randn(16, 32))
    kept = []
    for _ in range(20):
        update(model, optimizer, torch.randn(16, 32))
        kept.append(torch.ones(1000))  # leak_in_the_second_stage
