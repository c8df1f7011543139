"""Each trainer registers a bound method with atexit, so deleting it frees nothing.
Three experiments in one process need three times the memory."""

import atexit
import gc
import sys

import torch
from torch import nn

STEPS = 30
STEPS_PER_RUN = 10
FIXED = "--fixed" in sys.argv
torch.manual_seed(0)
torch.set_num_threads(1)


class Trainer:
    def __init__(self, rate):
        self.model = nn.Linear(1024, 1024)  # allocates
        self.optimizer = torch.optim.Adam(self.model.parameters(), lr=rate)
        atexit.register(self.close)  # holder

    def close(self):
        if FIXED:
            atexit.unregister(self.close)

    def fit(self):
        for _ in range(STEPS_PER_RUN):
            loss = self.model(torch.randn(32, 1024)).square().mean()
            self.optimizer.zero_grad()
            loss.backward()  # allocates
            self.optimizer.step()  # allocates
        return loss.item()


for run in range(STEPS // STEPS_PER_RUN):
    trainer = Trainer(0.001 / (run + 1))
    print(f"run {run} loss {trainer.fit():.4f}")
    trainer.close()
    del trainer
    gc.collect()
