"""An endless stream of batches is made with itertools.cycle, which stores everything it yields."""

import itertools
import sys

import torch
from torch import nn
from torch.utils.data import DataLoader, Dataset

STEPS = 40
FIXED = "--fixed" in sys.argv
torch.manual_seed(0)
torch.set_num_threads(1)


class Pictures(Dataset):
    def __len__(self):
        return 100_000

    def __getitem__(self, index):
        return torch.rand(3, 64, 64)


def forever(loader):
    while True:
        yield from loader


model = nn.Sequential(nn.Flatten(), nn.Linear(3 * 64 * 64, 16), nn.Tanh(), nn.Linear(16, 1))
optimizer = torch.optim.Adam(model.parameters())
loader = DataLoader(Pictures(), batch_size=16)
stream = forever(loader) if FIXED else itertools.cycle(loader)  # holder
for step in range(STEPS):
    pictures = next(stream)  # allocates
    loss = (model(pictures) - 1).square().mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print(f"loss {loss.item():.4f}")
