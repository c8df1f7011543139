"""Cross-validation builds a model per fold. A method of the model is memoised with lru_cache,
whose keys hold `self`, so no fold's weights and gradients are ever freed."""

import functools
import gc
import sys

import torch
from torch import nn

STEPS = 40
STEPS_PER_FOLD = 8
FIXED = "--fixed" in sys.argv
torch.manual_seed(0)
torch.set_num_threads(1)
memoise = (lambda method: method) if FIXED else functools.lru_cache(maxsize=128)


class Classifier(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Linear(1024, 1024)  # allocates
        self.head = nn.Linear(1024, 4)

    @memoise  # holder
    def trainable_names(self):
        return [name for name, weight in self.named_parameters() if weight.requires_grad]

    def forward(self, x):
        return self.head(self.body(x).relu())


def run_fold():
    model = Classifier()
    optimizer = torch.optim.SGD([model.get_parameter(name) for name in model.trainable_names()], lr=0.01)
    for _ in range(STEPS_PER_FOLD):
        loss = nn.functional.cross_entropy(model(torch.randn(32, 1024)), torch.randint(4, (32,)))
        optimizer.zero_grad()
        loss.backward()  # allocates
        optimizer.step()
    return loss.item()


for fold in range(STEPS // STEPS_PER_FOLD):
    print(f"fold {fold} loss {run_fold():.4f}")
    gc.collect()
