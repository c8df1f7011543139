"""A snapshot that rank 0 saved is loaded without map_location, so every rank puts it on cuda:0,
and keeps a context and cached memory there. Start it with torchrun, one rank per card."""

import os
import sys
import tempfile

import torch
import torch.distributed as dist
from torch import nn

STEPS = 8
FIXED = "--fixed" in sys.argv
PATH = os.path.join(tempfile.gettempdir(), "ranks_load_onto_first_card.pt")
torch.manual_seed(0)
torch.set_num_threads(1)


def resume(model):
    options = {"map_location": "cpu"} if FIXED else {}
    snapshot = torch.load(PATH, **options)  # allocates
    model.load_state_dict(snapshot)


rank = int(os.environ["LOCAL_RANK"])
torch.cuda.set_device(rank)
dist.init_process_group("gloo")
with torch.device("cuda"):
    model = nn.Sequential(*[nn.Sequential(nn.Linear(1024, 1024), nn.GELU()) for _ in range(8)])
if rank == 0 and not os.path.exists(PATH):
    torch.save(model.state_dict(), PATH)
dist.barrier()
resume(model)
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
for step in range(STEPS):
    x = torch.randn(256, 1024, device="cuda")
    loss = (model(x) - x).square().mean()
    optimizer.zero_grad()
    loss.backward()
    for parameter in model.parameters():
        dist.all_reduce(parameter.grad)
    optimizer.step()
print(f"rank {rank}: loss {loss.item():.4f}")
barrier = dist.barrier(async_op=True)  # Kept, or gloo's threads may abort Python as it shuts down.
barrier.wait()
dist.destroy_process_group()
