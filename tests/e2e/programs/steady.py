"""Trains for a while and prints the loss. Partway it runs the statement in its first argument."""

import json
import os  # noqa: F401
import resource  # noqa: F401
import shutil  # noqa: F401
import sys

import torch

torch.manual_seed(0)
weight, x = torch.randn(16, 16, requires_grad=True), torch.randn(8, 16)
for step in range(3000):
    if step == 100 and sys.argv[1:]:
        exec(sys.argv[1])
    loss = (x @ weight).tanh().square().mean()
    (gradient,) = torch.autograd.grad(loss, weight)
    weight.data -= 0.01 * gradient
print(json.dumps(loss.item().hex()))
