"""What the loops share."""

import torch
from torch import nn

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
