"""On a card of 256 MiB: small tensors pin three large segments, and a request that would fit in what is free fails."""

import pickle
from pathlib import Path

import torch

MIB = 1 << 20


def block(mebibytes):
    return torch.empty(mebibytes * MIB, dtype=torch.uint8, device="cuda")


host = torch.empty(MIB, dtype=torch.uint8)
large = [block(80) for _ in range(3)]
pins = []
while large:
    large.pop()
    pins.append(torch.empty(2 * MIB, dtype=torch.uint8, device="cuda"))  # pins
    filler = block(78)
    pins.append(filler)
del pins[1::2], filler
try:
    block(100)
except torch.cuda.OutOfMemoryError:
    Path("segments.pickle").write_bytes(pickle.dumps(torch.cuda.memory_snapshot()))
