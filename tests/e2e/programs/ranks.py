"""Data-parallel training on gloo, in which the last rank holds 8 MiB more.

`ranks.py spawn` starts three ranks itself, with DDP. Under torchrun the first attempt fails and the second uses FSDP.
"""

import os
import sys
import time
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn

# gloo's threads outlive the group. One that releases its last work while Python shuts down needs the GIL for that, and
# aborts the process, traced or not. A barrier refers to all work that is still under way, so keeping it prevents this.
barriers = []


def train(rank, world_size, sharded):
    dist.init_process_group("gloo", init_method=Path("store").absolute().as_uri(), rank=rank, world_size=world_size)
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(256, 256), nn.ReLU(), nn.Linear(256, 256))
    if sharded:
        from torch.distributed.fsdp import fully_shard

        fully_shard(model, mesh=dist.init_device_mesh("cpu", [world_size]))
    else:
        model = nn.parallel.DistributedDataParallel(model)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    extra = torch.empty(8 << 20 if rank == world_size - 1 else 0, dtype=torch.uint8)  # extra
    for _ in range(3):
        model(torch.randn(32, 256)).square().mean().backward()
        optimizer.step()
        optimizer.zero_grad()
    barriers.append(dist.barrier(async_op=True))
    barriers[0].wait()
    dist.destroy_process_group()
    del extra


def fail_first_attempt(rank):
    torch.empty(1000)
    Path(f"allocated-{rank}").touch()
    while rank == 0 or not Path("allocated-0").exists():
        time.sleep(0.05)
    sys.exit(3)


if __name__ == "__main__":
    if sys.argv[1:] == ["spawn"]:
        torch.multiprocessing.spawn(train, args=(3, False), nprocs=3)
    elif os.environ["TORCHELASTIC_RESTART_COUNT"] == "0":
        fail_first_attempt(int(os.environ["RANK"]))
    else:
        train(int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"]), sharded=True)
