"""The stand-in GPU's own entry points, from dryrun/cuda/listener.h."""

from __future__ import annotations

import ctypes
from collections.abc import Callable

from . import notes

_UNSUPPORTED, _READ, _ESTIMATED = range(3)

_driver = ctypes.CDLL("libcuda.so.1")
_Listener = ctypes.CFUNCTYPE(None, ctypes.c_int, ctypes.c_char_p)
_estimated: set[bytes] = set()

# How many kernels were launched from outside PyTorch: by Triton, an extension or a CUDA graph.
foreign_launches = ctypes.c_uint64.in_dll(_driver, "memtrace_dry_run_foreign_launches")


def listen(on_read: Callable[[], None]) -> None:
    """From now on, `on_read` is called for each copy from the card to the host."""

    def hear(notice: int, name: bytes) -> None:
        if notice == _READ:
            on_read()
        elif notice == _UNSUPPORTED:
            notes.refuse("unsupported", name.decode(errors="replace"))
        elif name not in _estimated:
            _estimated.add(name)
            notes.doubt(name.decode())

    listener = _Listener(hear)
    # The stand-in keeps calling it while the interpreter takes its modules apart.
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(listener))
    _driver.memtrace_dry_run_listen(listener)


def resize(capacity: int) -> None:
    _driver.memtrace_dry_run_resize(ctypes.c_size_t(capacity))
