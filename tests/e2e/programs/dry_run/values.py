"""Computes what steers a program, on the device named in argv, and prints it as JSON. The CPU is the reference."""

import json
import sys

import torch

device = sys.argv[1]
ids = torch.tensor([[5, 3, 0, 0], [7, 7, 2, 0]]).to(device)
mask = ids != 0
counter = torch.zeros((), dtype=torch.long, device=device)
for _ in range(3):
    counter += 2
pieces = torch.empty(4, dtype=torch.long, device=device)
pieces[:2] = 1
pieces[2:] = ids[0, :2]
long_mask = torch.ones(4, 4096, 4096, dtype=torch.bool, device=device)
scaler = torch.amp.GradScaler(device)
weight = torch.nn.Parameter(torch.ones(8, 8, device=device))
optimizer = torch.optim.SGD([weight], lr=0.1)
loss = (weight @ weight).mean()
scaler.scale(loss).backward()
scaler.step(optimizer)
scaler.update()
with torch.inference_mode():
    inferred = (torch.arange(10, device=device) % 3 == 0).sum().item()

found = {
    "lengths": mask.sum(1).tolist(),
    "float_lengths": mask.float().sum(1).long().tolist(),
    "nonzero": mask.nonzero().tolist(),
    "selected": ids[mask].tolist(),
    "masked_select": ids.masked_select(ids > 4).tolist(),
    "where": [each.tolist() for each in torch.where(ids == 7)],
    "unique": [each.tolist() for each in ids.unique(return_inverse=True, return_counts=True)],
    "consecutive": ids.flatten().unique_consecutive().tolist(),
    "unique_rows": ids.t().unique(dim=0).tolist(),
    "bincount": ids.flatten().bincount().tolist(),
    "repeated": ids[0].repeat_interleave(ids[1]).tolist(),
    "one_hot": torch.nn.functional.one_hot(ids[0]).tolist(),
    "sorted": [each.tolist() for each in ids.sort(stable=True)],
    "positions": (mask.cumsum(1) - 1).masked_fill(~mask, 1).tolist(),
    "arithmetic": ((1 - ids) * 2 // 3 & 6).t().contiguous().tolist(),
    "powers": [(2**ids).tolist(), (4.0 ** ids.float()).tolist(), torch._foreach_pow(2, [ids])[0].tolist()],
    "numbers": [each.tolist() for each in (torch.isin(3, ids), torch.isin(ids, 7), 9 % (ids + 1), ids.clamp(1, 4))],
    "chosen": [each.tolist() for each in (torch.where(mask, 1, 0), torch.where(mask, ids, -1), ids.where(mask, 0.5))],
    "searched": [torch.searchsorted(ids[0].sort().values, 4).item(), torch.bucketize(4, ids[0].sort().values).item()],
    "joined": torch.cat([ids, ids[:1]]).cpu().tolist(),
    "counter": int(counter),
    "pieces": pieces.tolist(),
    "all": bool(long_mask.all()),
    "equal": torch.equal(ids, ids.clone()),
    "permutation": sorted(torch.randperm(6, device=device).tolist()),
    "scale": scaler.get_scale(),
    "finite": bool(torch.isfinite(loss)) and not torch.isnan(weight).any().item(),
    "inferred": inferred,
    "on_the_cpu": (torch.ones(2, dtype=torch.half) * 0.1 % 3).tolist(),
}
print(json.dumps(found))
print(f"the loss is {loss.item():.3f}", weight, file=sys.stderr)
