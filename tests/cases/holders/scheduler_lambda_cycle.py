"""Each trial owns an optimizer and a LambdaLR whose lambda reads `self`. That is a reference cycle,
so the Adam state of finished trials waits for a full collection that does not come."""

import gc
import sys

import torch
from torch import nn

STEPS = 30
FIXED = "--fixed" in sys.argv
torch.manual_seed(0)
torch.set_num_threads(1)


class Trial:
    def __init__(self, scale):
        self.scale = scale
        self.optimizer = torch.optim.Adam(model.parameters())
        factor = (lambda _: scale) if FIXED else (lambda _: self.scale)  # holder
        self.schedule = torch.optim.lr_scheduler.LambdaLR(self.optimizer, factor)

    def run(self):
        loss = model(torch.randn(32, 512)).square().mean()
        self.optimizer.zero_grad()
        loss.backward()
        self.optimizer.step()  # allocates
        self.schedule.step()
        return loss.item()


model = nn.Linear(512, 512)
torch.optim.SGD(model.parameters()).step()  # finishes torch's lazy imports, which would trigger collections
gc.collect()
for step in range(STEPS):
    loss = Trial(1 / (step + 1)).run()
print(f"loss {loss:.4f}")
