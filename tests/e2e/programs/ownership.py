"""Storage of every ownership. A one-byte tensor marks a moment at which a test looks at what is alive."""

import gc
import os

import numpy as np
import torch

BYTE = torch.uint8

plain = torch.empty(1001, dtype=BYTE)  # plain
nothing = torch.empty(0), plain[1:], plain.detach(), plain.numpy()  # no storage
del plain
torch.empty(1, dtype=BYTE)  # only views
del nothing
torch.empty(1, dtype=BYTE)  # no views

if hasattr(torch, "_lazy_clone"):
    original = torch.ones(2001, dtype=BYTE)  # original
    written, unwritten = torch._lazy_clone(original), torch._lazy_clone(original)  # lazy clones
    written.zero_()  # copied
    assert original.all() and unwritten.all()
    del original
    torch.empty(1, dtype=BYTE)  # one lazy clone
    del written, unwritten
    torch.empty(1, dtype=BYTE)  # no lazy clone

resized = torch.ones(3001, dtype=BYTE)  # small
resized.resize_(3002)  # grown
assert resized[:3001].all()
resized.untyped_storage().resize_(0)
torch.empty(1, dtype=BYTE)  # emptied

shared = torch.ones(4001, dtype=BYTE)  # private
shared.share_memory_()  # shared
torch.empty(1, dtype=BYTE)  # moved
del shared
if os.access(os.path.join(torch.__path__[0], "bin", "torch_shm_manager"), os.X_OK):
    torch.multiprocessing.set_sharing_strategy("file_system")
    torch.UntypedStorage._new_shared(4002)  # shared by name
torch.empty(1, dtype=BYTE)  # unshared

torch.save({"weight": torch.ones(5001, dtype=BYTE)}, "checkpoint.pt")
gc.collect()  # some versions of torch.save leave the tensor in a cycle
borrowed = [
    torch.from_numpy(np.zeros(1_000_001, np.uint8)),  # from_numpy
    torch.frombuffer(bytearray(1_000_002), dtype=BYTE),  # frombuffer
    torch.from_dlpack(np.zeros(1_000_003, np.uint8)),  # from_dlpack
    torch.load("checkpoint.pt", mmap=True, weights_only=True),  # mmap
]
torch.empty(1, dtype=BYTE)  # all borrowed
del borrowed
torch.empty(1, dtype=BYTE)  # none borrowed
