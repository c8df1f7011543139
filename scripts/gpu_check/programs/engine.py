"""An inference engine that sleeps as vLLM does: it unmaps its pool's segments, and later maps new memory there."""

from __future__ import annotations

import ctypes

import torch

from gpu_check.outcomes import Figures
from gpu_check.programs.figures import BYTES, MIB, outside_bytes, state

Word = ctypes.c_uint64
# The start of CUmemAllocationProp: pinned memory, no way to share it, on card 0. The rest is zero.
ON_CARD = (ctypes.c_int * 8)(1, 0, 1, 0)
# CUmemAccessDesc: card 0 may read and write.
READ_WRITE = (ctypes.c_int * 3)(1, 0, 3)


class Segments:
    """Supplies a MemPool with memory that is mapped through the driver."""

    def __init__(self) -> None:
        self._driver = ctypes.CDLL("libcuda.so.1")
        self.sizes: dict[int, int] = {}
        self._handles: dict[int, Word] = {}
        self.allocate = ctypes.CFUNCTYPE(Word, Word, ctypes.c_int, ctypes.c_void_p)(self._allocate)
        self.free = ctypes.CFUNCTYPE(None, Word, Word, ctypes.c_int, ctypes.c_void_p)(self._free)

    def _call(self, name: str, *arguments: object) -> None:
        if status := self._driver[name](*(Word(each) if isinstance(each, int) else each for each in arguments)):
            raise RuntimeError(f"{name} gave the status {status}")

    def _allocate(self, size: int, _card: int, _stream: int) -> int:
        address = Word()
        self._call("cuMemAddressReserve", ctypes.byref(address), size, 0, 0, 0)
        self.sizes[address.value] = size
        self.map(address.value)
        return address.value

    def _free(self, address: int, _size: int, _card: int, _stream: int) -> None:
        self.unmap(address)

    def map(self, address: int) -> None:
        handle = self._handles[address] = Word()
        self._call("cuMemCreate", ctypes.byref(handle), self.sizes[address], ON_CARD, 0)
        self._call("cuMemMap", address, self.sizes[address], 0, handle, 0)
        self._call("cuMemSetAccess", address, self.sizes[address], READ_WRITE, 1)

    def unmap(self, address: int) -> None:
        self._call("cuMemUnmap", address, self.sizes[address])
        self._call("cuMemRelease", self._handles.pop(address))


def sleeping() -> Figures:
    """The card is fullest while 400 MiB of weights are asleep and a tensor of 1000 MiB is alive."""
    torch.ones(1, device="cuda")
    segments = Segments()
    functions = (ctypes.cast(function, ctypes.c_void_p).value for function in (segments.allocate, segments.free))
    allocator = torch._C._cuda_customAllocator(*functions)
    pool = torch.cuda.MemPool(allocator)
    with torch.cuda.use_mem_pool(pool):
        weights = torch.empty(400 * MIB, **BYTES)
    outside = outside_bytes()
    segments.unmap(weights.data_ptr())
    torch.empty(1000 * MIB, **BYTES)
    torch.cuda.empty_cache()
    segments.map(weights.data_ptr())
    figures = {"outside_bytes": outside} | state()
    # While the functions that free them still exist.
    del weights, pool
    torch.cuda.empty_cache()
    return figures
