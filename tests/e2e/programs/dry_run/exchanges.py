"""Each rank uses every kind of collective, on the card and on the host, and prints what it got as one line of JSON.

With the argument `real` it runs on the CPU over gloo, which gives the values to expect.
"""

import json
import os
import sys

import torch
import torch.distributed as dist
from torch.distributed import _functional_collectives as functional

is_real = sys.argv[1:] == ["real"]
if not is_real:
    torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
dist.init_process_group("gloo" if is_real else "nccl")
rank, size = dist.get_rank(), dist.get_world_size()
got = {"rank": rank}


def use_all(name, device, group):
    ranks = dist.get_process_group_ranks(group)
    count, last = len(ranks), ranks[-1]

    def own(length=1):
        return torch.arange(length, device=device) + 10 * rank + 1

    def empty(length=1):
        return torch.zeros(length, dtype=torch.long, device=device)

    results = got[name] = {}
    for operation in ("SUM", "MAX", "MIN", "PRODUCT"):
        dist.all_reduce(results.setdefault(operation, own(2)), getattr(dist.ReduceOp, operation), group)
    dist.all_reduce(results.setdefault("float", own().float()), group=group, async_op=True).wait()
    results["functional"] = functional.wait_tensor(functional.all_reduce(own(2), "max", group)).tolist()
    dist.broadcast(results.setdefault("broadcast", own(3)), last, group)
    dist.all_gather_into_tensor(results.setdefault("into_tensor", empty(2 * count)), own(2), group)
    dist.all_gather(results.setdefault("all_gather", [empty() for _ in ranks]), own(), group)
    dist.reduce_scatter_tensor(results.setdefault("reduce_scatter", empty()), own(count), group=group)
    dist.all_to_all_single(results.setdefault("all_to_all", empty(count)), own(count), group=group)
    dist.scatter(
        results.setdefault("scatter", empty()), [own() + n for n in ranks] if rank == last else None, last, group
    )
    dist.gather(own(), results.setdefault("gather", [empty() for _ in ranks] if rank == last else None), last, group)
    after, before = (ranks[(ranks.index(rank) + step) % count] for step in (1, -1))
    ring = [
        dist.P2POp(dist.irecv, results.setdefault("ring", empty(2)), before, group),
        dist.P2POp(dist.isend, own(2), after, group),
    ]
    for work in dist.batch_isend_irecv(ring):
        work.wait()
    dist.all_gather_object(results.setdefault("objects", [None] * count), "x" * rank, group)
    dist.broadcast_object_list(results.setdefault("broadcast_objects", [{"from": rank}]), last, group)
    if rank == ranks[0]:
        dist.send_object_list([{"shape": [rank, 7]}], last, group)
    elif rank == last:
        dist.recv_object_list(results.setdefault("sent_objects", [None]), ranks[0], group)


card = "cpu" if is_real else "cuda"
use_all("world", card, dist.group.WORLD)
use_all("pair", card, [dist.new_group([first, first + 2]) for first in (0, 1)][rank % 2])
use_all("host", "cpu", dist.new_group(backend="gloo"))
os.write(1, (json.dumps(got, default=torch.Tensor.tolist) + "\n").encode())
dist.destroy_process_group()
if is_real:
    os._exit(0)  # gloo's threads can abort a Python that is shutting down.
