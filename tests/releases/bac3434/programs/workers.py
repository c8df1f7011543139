"""Trains on batches that two DataLoader workers send through shared memory."""

import torch
from torch.utils.data import DataLoader


def make_batch(indices):
    return torch.ones(len(indices), 1 << 14)


torch.set_num_threads(1)
weights = torch.zeros(1 << 20, requires_grad=True)
for batch in DataLoader(range(32), batch_size=4, num_workers=2, collate_fn=make_batch, multiprocessing_context="fork"):
    weights.grad = None
    (weights.sum() * batch.sum()).backward()
