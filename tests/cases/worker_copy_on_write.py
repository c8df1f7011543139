"""The dataset is a large Python list. Reading it in a forked worker changes reference
counts, so the worker gradually makes a private copy of its pages."""

import sys

import numpy as np
import torch
from torch import nn
from torch.utils.data import DataLoader, Dataset

STEPS = 30
FIXED = "--fixed" in sys.argv
torch.manual_seed(0)
torch.set_num_threads(1)


class Captions(Dataset):
    def __init__(self):
        captions = [f"caption {i:07d} ".ljust(400, ".").encode() for i in range(250_000)]
        self.captions = np.array(captions) if FIXED else captions

    def __len__(self):
        return STEPS * 4096

    def __getitem__(self, index):
        return self.captions[index][14] - 48


model = nn.Embedding(10, 8)
loader = DataLoader(Captions(), batch_size=4096, num_workers=1, persistent_workers=True, multiprocessing_context="fork")
score = 0.0
with torch.no_grad():
    for digits in loader:
        score += model(digits).mean().item()
print(f"score {score / STEPS:.4f}")
