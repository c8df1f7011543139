"""Trains the named models in turn, and prints each one's losses. With --profile, also torch.profiler's figures."""

import contextlib
import gc
import json
import sys

import torch
from profiled import profiled
from torch import nn
from torch.nn import functional as F

# A block of this size marks the start and end of each model in the trace.
EDGE = 12347


def mlp():
    model = nn.Sequential(nn.Linear(64, 256), nn.ReLU(), nn.Dropout(0.1), nn.Linear(256, 10))
    return model, torch.optim.Adam, lambda: F.cross_entropy(model(torch.randn(32, 64)), torch.randint(10, (32,)))


def convolutional():
    layers = [nn.Conv2d(3, 16, 3), nn.BatchNorm2d(16), nn.ReLU(), nn.MaxPool2d(2), nn.Conv2d(16, 16, 3), nn.Flatten()]
    model = nn.Sequential(*layers, nn.Linear(16 * 13 * 13, 10))
    return model, torch.optim.RMSprop, lambda: model(torch.randn(16, 3, 32, 32)).square().mean()


def transformer():
    encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(64, 4, 128, batch_first=True), 2)
    model = nn.Sequential(nn.Embedding(100, 64), encoder, nn.Linear(64, 100))
    tokens = torch.randint(100, (4, 32))
    return model, torch.optim.AdamW, lambda: F.cross_entropy(model(tokens).flatten(0, 1), tokens.flatten())


def recurrent():
    model = nn.ModuleList([nn.LSTM(16, 32, 2), nn.GRU(32, 8)])
    return model, torch.optim.Adagrad, lambda: model[1](model[0](torch.randn(20, 4, 16))[0])[0].abs().mean()


def distilgpt2():
    from transformers import AutoModelForCausalLM

    model = AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2").train()
    tokens = torch.randint(50_000, (1, 16))
    return model, torch.optim.SGD, lambda: model(tokens, labels=tokens).loss


def train(name):
    torch.manual_seed(0)
    model, make_optimizer, forward = globals()[name]()
    optimizer = make_optimizer(model.parameters(), lr=1e-3)
    losses = []
    for _ in range(2 if name == "distilgpt2" else 4):
        loss = forward()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item().hex())
    return losses


torch.set_num_threads(1)
gc.disable()  # the profiler's own objects would move the collections, and with them the peak
results = {}
for name in [word for word in sys.argv[1:] if word != "--profile"]:
    torch.empty(EDGE, dtype=torch.uint8)
    with profiled() if "--profile" in sys.argv else contextlib.nullcontext({}) as figures:
        losses = train(name)
    results[name] = {"losses": losses, **figures}
torch.empty(EDGE, dtype=torch.uint8)
print(json.dumps(results))
