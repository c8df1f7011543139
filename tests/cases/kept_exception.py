"""Every fifth batch is rejected and the exception is kept for a summary.
Its traceback holds the failed frame, with the batch and its activations."""

import sys

import torch
from torch import nn

STEPS = 40
FIXED = "--fixed" in sys.argv
torch.manual_seed(0)
torch.set_num_threads(1)


def train_step(index):
    x = torch.randn(512, 64)  # allocates
    if index % 5 == 4:
        x[0, 0] = float("nan")
    reconstruction = model(x)  # allocates
    loss = (reconstruction - x).square().mean()  # allocates
    if not loss.isfinite():
        raise FloatingPointError(f"batch {index} gave a non-finite loss")
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()


model = nn.Sequential(nn.Linear(64, 1024), nn.ReLU(), nn.Linear(1024, 64))
optimizer = torch.optim.Adam(model.parameters())
skipped = []
for step in range(STEPS):
    try:
        train_step(step)
    except FloatingPointError as error:
        skipped.append(str(error) if FIXED else error)
print(f"skipped {len(skipped)} batches, last: {skipped[-1]}")
