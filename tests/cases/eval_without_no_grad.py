"""Validation sums losses with autograd on, so every batch's activations stay alive
until the function returns. Nothing is left over at exit."""

import sys

import torch
from torch import nn

STEPS = 30
FIXED = "--fixed" in sys.argv
torch.manual_seed(0)
torch.set_num_threads(1)


def validate(model, batches):
    model.eval()
    total = 0.0
    for _ in range(batches):
        features = torch.randn(256, 128)  # allocates
        labels = torch.randint(10, (256,))  # allocates
        logits = model(features)  # allocates
        total = total + nn.functional.cross_entropy(logits, labels)  # allocates
    return total.item() / batches


net = nn.Sequential(nn.Linear(128, 1024), nn.ReLU(), nn.Linear(1024, 512), nn.ReLU(), nn.Linear(512, 10))
with torch.set_grad_enabled(not FIXED):
    print(f"validation loss {validate(net, STEPS):.4f}")
