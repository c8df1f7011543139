"""A checkpoint is read into memory beside the model's own weights. Fix: `torch.load(path, mmap=True)`."""

import tempfile

import torch

model = torch.nn.Sequential(*[torch.nn.Linear(512, 512) for _ in range(8)])
with tempfile.TemporaryDirectory() as folder:
    path = f"{folder}/weights.pt"
    torch.save(model.state_dict(), path)
    model.load_state_dict(torch.load(path))  # reported
