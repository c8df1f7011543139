"""One rank of a data-parallel job on the stand-in GPU. Rank 1 keeps every step's logits, 1 MiB each.

It trains until the file `stop` appears. So that it never does run out, it idles after MOST_STEPS.
"""

import os
import time
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn

MOST_STEPS = 1500


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(4096, 512)
        self.blocks = nn.Sequential(*(nn.Sequential(nn.Linear(512, 512), nn.GELU()) for _ in range(4)))
        self.head = nn.Linear(512, 4096)

    def forward(self, tokens):
        hidden = self.blocks(self.embed(tokens))
        return self.head(hidden)


class Evaluator:
    def __init__(self):
        self.outputs = []


rank = int(os.environ["RANK"])
dist.init_process_group("gloo", init_method=Path("store").absolute().as_uri(), rank=rank, world_size=2)
torch.cuda.set_device(rank)
model = Model().cuda()
optimizer = torch.optim.AdamW(model.parameters())
evaluator = Evaluator()
dist.barrier()
for _ in range(MOST_STEPS):
    tokens = torch.zeros(64, dtype=torch.long, device="cuda")
    logits = model(tokens)
    logits.sum().backward()
    optimizer.step()
    optimizer.zero_grad()
    if rank == 1:
        evaluator.outputs.append(logits.detach())
    time.sleep(0.03)
    if Path("stop").exists():
        break
while not Path("stop").exists():
    time.sleep(0.1)
dist.barrier()
dist.destroy_process_group()
