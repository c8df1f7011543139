"""Training fits, but the evaluation after it joins every batch's full logits into one tensor,
although the metric needs only the argmax."""

import sys

import torch
from torch import nn

STEPS = 30
FIXED = "--fixed" in sys.argv
torch.manual_seed(0)
torch.set_num_threads(1)


class Trainer:
    def __init__(self):
        self.model = nn.Sequential(nn.Embedding(2048, 32), nn.Linear(32, 2048))
        self.optimizer = torch.optim.AdamW(self.model.parameters())

    def train(self):
        for _ in range(20):
            tokens = torch.randint(2048, (128,))
            loss = nn.functional.cross_entropy(self.model(tokens), tokens)
            self.optimizer.zero_grad()
            loss.backward()
            self.optimizer.step()

    @torch.no_grad()
    def evaluate(self):
        gathered = None
        for _ in range(STEPS):
            logits = self.model(torch.randint(2048, (128,)))
            if FIXED:
                logits = logits.argmax(-1, keepdim=True)
            gathered = logits if gathered is None else torch.cat([gathered, logits])  # allocates  # holder
        return len(gathered)


trainer = Trainer()
trainer.train()
print(f"evaluated {trainer.evaluate()} tokens")
