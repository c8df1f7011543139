"""The values of tensors on the card, kept on the host beside them.

A shadow belongs to a storage, so views and in-place changes need no further thought. A storage without one is
unknown. A shadow is exact, or a guess if something made up went into it.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch.multiprocessing.reductions import StorageWeakRef

from .. import stand_in, tracer
from . import made_up

Tensor = Any

# In elements. Integers steer programs, so they get room for an attention mask of a long sequence.
MOST_INTEGERS = 1 << 25
# Floats are followed since masks, lengths and loss scales are often floats. Weights and activations are not worth it.
MOST_FLOATS = 1 << 20
# Once shadows take this many bytes, only small float tensors get one. Else a model of many small layers fills the host.
_BUDGET = 256 << 20
_SMALL = 1 << 14
# Quantised weights and frames of images have these types, and share the floats' budget.
_NARROW = (torch.int8, torch.uint8, torch.int16)
# Past this many bytes, other integers get no more room than floats have at first.
_INTEGER_BUDGET = 1 << 30
# The shadows of dead storages are looked for each time that this many bytes have been added.
_SWEEP_BYTES = 4 << 20


class Value(NamedTuple):
    tensor: Tensor  # on the CPU
    guessed: bool


class _Shadow:
    def __init__(self, storage: Any) -> None:
        self.owner = StorageWeakRef(storage)  # It also keeps the storage's address from being used again.
        self.size: int = storage.nbytes()
        self.bytes: Any = None
        self.fill: Tensor = None  # In place of `bytes`: the one value of all elements.
        self.deferred: Callable[[], Tensor] | None = None  # Or a function that gives all elements.
        self.awaited: Callable[[], Value | None] | None = None  # Or one that waits for them, if they are known.
        self.guessed = False
        self.launches = launches()
        self.parts: dict[int, int] | None = None  # While only some of it is known: the sizes written, by offset.

    def grow(self, size: int) -> None:
        """After `resize_`, which keeps what was there."""
        old = torch.empty(0, dtype=torch.uint8, device="cpu").set_(self.bytes)
        self.bytes = torch.cat([old, old.new_zeros(size - self.size)]).untyped_storage()
        _store.held += size - self.size
        self.size = size

    def view(self, like: Tensor) -> Tensor:
        if self.deferred is not None:
            self.bytes, self.deferred = self.deferred().untyped_storage(), None
            _store.held += self.size
        if self.bytes is None:
            self.bytes = torch.zeros(self.size, dtype=torch.uint8, device="cpu").untyped_storage()
            if self.fill is not None:
                self.fill.new_empty(0).set_(self.bytes).fill_(self.fill)
            self.fill = None
            _store.held += self.size
        empty = torch.empty(0, dtype=like.dtype, device="cpu")
        return empty.set_(self.bytes, like.storage_offset(), like.shape, like.stride())


class _Store:
    def __init__(self) -> None:
        self.shadows: dict[int, _Shadow] = {}
        self.held = 0  # bytes, those of dead storages included until the next sweep
        self.sweep_at = (0, 0)
        self.excused_launches = 0

    def sweep(self) -> None:
        if len(self.shadows) < self.sweep_at[0] and self.held < self.sweep_at[1]:
            return
        for address, shadow in list(self.shadows.items()):
            if shadow.owner.expired():
                self.shadows.pop(address, None)
        self.held = sum(shadow.size for shadow in list(self.shadows.values()) if shadow.bytes is not None)
        self.sweep_at = (2 * len(self.shadows) + 256, self.held + _SWEEP_BYTES)


_store = _Store()
_address = torch._C._storage_address


def launches() -> int:
    """Counts the kernels that may have written to any tensor unseen."""
    return stand_in.foreign_launches.value - _store.excused_launches


def excuse_launches(count_before: int) -> None:
    """Takes back the launches since `launches()` gave `count_before`: it is known what they wrote."""
    _store.excused_launches = stand_in.foreign_launches.value - count_before


def held_bytes() -> int:
    return _store.held


def is_float(tensor: Tensor) -> bool:
    return bool(tensor.dtype.is_floating_point or tensor.dtype.is_complex)


def has_room(tensor: Tensor) -> bool:
    return _has_room(tensor, tensor.numel())


def _has_room(tensor: Tensor, count: int) -> bool:
    if not is_float(tensor):
        if tensor.dtype in _NARROW and _store.held >= _BUDGET:
            return count <= _SMALL
        return count <= (MOST_INTEGERS if _store.held < _INTEGER_BUDGET else MOST_FLOATS)
    # Autograd adds to a gradient in place only while Python has never seen its storage.
    if torch._C._current_graph_task_id() != -1 and not torch.is_grad_enabled():
        return False
    return count <= (MOST_FLOATS if _store.held < _BUDGET else _SMALL)


def _shadow_of(tensor: Tensor) -> _Shadow | None:
    shadow = _store.shadows.get(_address(tensor))
    if shadow is None or shadow.awaited is None:
        return shadow
    with tracer.Unrecorded():
        value, shadow.awaited = shadow.awaited(), None
        if value is None:
            forget(tensor)
            return None
        shadow.bytes = value.tensor.clone(memory_format=torch.contiguous_format).untyped_storage()
        shadow.guessed = value.guessed
    _store.held += shadow.size
    return shadow


def is_known(tensor: Tensor) -> bool:
    return _shadow_of(tensor) is not None or tensor.numel() == 0


def forget(tensor: Tensor) -> None:
    _store.shadows.pop(_address(tensor), None)


def is_unknown_float(tensor: Tensor) -> bool:
    """True only on the card."""
    is_float_on_card = tensor.is_cuda and tensor.dtype.is_floating_point
    return bool(is_float_on_card and _address(tensor) not in _store.shadows and tensor.numel())


def forget_if_floats(things: list[Any]) -> bool:
    """Stops with False at anything but None or a dense tensor of floats."""
    for thing in things:
        if thing is not None:
            is_dense = isinstance(thing, torch.Tensor) and thing.layout is torch.strided
            if not (is_dense and thing.dtype.is_floating_point):
                return False
            _store.shadows.pop(_address(thing), None)
    return True


def read(tensor: Tensor) -> Value | None:
    """The result may share memory with the shadow."""
    if tensor.numel() == 0:
        return Value(torch.empty(tensor.shape, dtype=tensor.dtype, device="cpu"), False)
    shadow = _shadow_of(tensor)
    if shadow is None:
        return None
    guessed = shadow.guessed or shadow.parts is not None or shadow.launches != launches()
    size = tensor.untyped_storage().nbytes()
    if shadow.size < size and shadow.bytes is not None and not is_float(tensor) and has_room(tensor):
        shadow.grow(size)
    if shadow.size == size:
        if shadow.fill is not None and shadow.fill.dtype == tensor.dtype:
            return Value(shadow.fill.expand(tensor.shape), guessed)
        if _has_room(tensor, shadow.size // tensor.element_size()) or shadow.bytes is not None:
            return Value(shadow.view(tensor), guessed)
    return None


def is_uniform(value: Tensor) -> bool:
    return bool(value.numel() > 0 and all(size == 1 or step == 0 for size, step in zip(value.shape, value.stride())))


def one_element(value: Tensor) -> Tensor:
    return value.as_strided([1] * value.dim(), [0] * value.dim())


def _layout(tensor: Tensor) -> tuple[Any, ...]:
    return tensor.dtype, tensor.shape, tensor.stride(), tensor.is_conj(), tensor.is_neg()


def write(tensor: Tensor, value: Tensor, guessed: bool, is_spare: bool = False) -> None:
    """`value` is broadcast and converted, as by `copy_`. If nobody else has it, it may become the shadow itself."""
    if tensor.numel() == 0:
        return
    if is_float(tensor) and not has_room(tensor):
        forget(tensor)
        return
    storage = tensor.untyped_storage()
    size, written = storage.nbytes(), tensor.numel() * tensor.element_size()
    old = _shadow_of(tensor) if written < size else None
    forget(tensor)
    uniform = written == size and is_uniform(value)
    if not _has_room(tensor, size // tensor.element_size()) and (is_float(tensor) or not uniform):
        return
    _store.sweep()
    shadow = old if old is not None and written < size == old.size else _Shadow(storage)
    if written < size and shadow is not old:
        if is_float(tensor):
            return
        shadow.parts = {}
    if uniform:
        shadow.fill = one_element(value).reshape(()).to(tensor.dtype, copy=True)
    elif is_spare and written == size == value.untyped_storage().nbytes() and _layout(value) == _layout(tensor):
        shadow.bytes = value.untyped_storage()
        _store.held += size
    else:
        shadow.view(tensor).copy_(value)
    if shadow.parts is not None:
        shadow.parts[tensor.storage_offset()] = written
        if sum(shadow.parts.values()) >= size:
            shadow.parts = None
    shadow.guessed |= guessed
    _store.shadows[_address(tensor)] = shadow


def keep(tensor: Tensor, value: Tensor | None, guessed: bool, is_spare: bool = False) -> None:
    """As `write`, outside the trace. With None, the tensor becomes unknown."""
    if value is None:
        forget(tensor)
        return
    with tracer.Unrecorded(quietly=True):
        write(tensor, value, guessed, is_spare)


def defer(tensor: Tensor, compute: Callable[[], Tensor]) -> bool:
    """Gives a tensor that fills its storage values which are computed only if they are read. False if it does not."""
    storage = tensor.untyped_storage()
    if tensor.numel() <= _SMALL or tensor.nbytes != storage.nbytes() or not tensor.is_contiguous():
        return False
    _store.sweep()
    shadow = _store.shadows[_address(tensor)] = _Shadow(storage)
    shadow.deferred = compute
    return True


def can_expect(tensor: Tensor) -> bool:
    is_plain = tensor.is_cuda and tensor.is_contiguous() and has_room(tensor)
    return bool(is_plain and tensor.nbytes == tensor.untyped_storage().nbytes())


def expect(tensor: Tensor, wait: Callable[[], Value | None]) -> None:
    """For values that another rank has yet to send. `wait` is called only if they are needed."""
    _store.sweep()
    shadow = _store.shadows[_address(tensor)] = _Shadow(tensor.untyped_storage())
    shadow.awaited = wait


def is_exact(tensor: Tensor) -> bool:
    shadow = _shadow_of(tensor)
    return shadow is not None and not shadow.guessed


def read_or_make_up(tensor: Tensor) -> Value:
    return read(tensor) or Value(made_up.values_for(tensor), True)
