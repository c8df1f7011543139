"""Does one thing on each of several threads with Python's smallest stack, and prints how much of it each one used."""

import contextlib
import ctypes
import json
import threading

import torch

libc = ctypes.CDLL(None)
libc.pthread_self.restype = ctypes.c_void_p


def used_bytes():
    """A new thread's stack is all zeros."""
    attributes, low, size = ctypes.create_string_buffer(128), ctypes.c_void_p(), ctypes.c_size_t()
    libc.pthread_getattr_np(ctypes.c_void_p(libc.pthread_self()), attributes)
    libc.pthread_attr_getstack(attributes, ctypes.byref(low), ctypes.byref(size))
    return len(ctypes.string_at(low, size.value).lstrip(b"\0"))


def first_tensor():
    torch.empty(1 << 20)


def backward():
    (torch.randn(300, 300, requires_grad=True) * 2).sum().backward()


def out_of_memory():
    with contextlib.suppress(RuntimeError):
        torch.empty(1 << 50)


def many_files():
    for _ in range(20_000):
        torch.empty(1)


def other_memory():
    torch.frombuffer(bytearray(1 << 20), dtype=torch.uint8)
    torch.empty(100).share_memory_()


def measure(work, done):
    work()
    used[work.__name__] = used_bytes()
    done.set()
    finished.wait()  # or the next thread would be given this stack


used, finished = {}, threading.Event()
try:
    threading.stack_size(32 << 10)
except ValueError:  # the least that CPython takes has grown since 3.14
    threading.stack_size(64 << 10)
for work in (first_tensor, backward, out_of_memory, many_files, other_memory):
    done = threading.Event()
    threading.Thread(target=measure, args=(work, done)).start()
    done.wait()
finished.set()
print(json.dumps(used))
