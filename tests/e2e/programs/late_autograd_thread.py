"""Ends while the card's autograd thread is still letting go of what `backward` gave it, and needs the GIL for that."""

import contextvars
import os
import sys
import threading
import time

import torch

late = threading.Event()


class SlowToDelete:
    def __del__(self):
        if threading.get_native_id() != os.getpid():
            late.set()
            time.sleep(0.3)


class ShutsDownSlowly:
    def __del__(self, sleep=time.sleep):
        sleep(1)


def backward():
    contextvars.ContextVar("held").set(SlowToDelete())
    torch.ones(8, device="cuda", requires_grad=True).square().sum().backward()


# The autograd thread gets the one core only when this thread does not want it.
os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
torch.ones(8, device="cuda", requires_grad=True).sum().backward()
for task in set(map(int, os.listdir("/proc/self/task"))) - {os.getpid()}:
    os.sched_setscheduler(task, os.SCHED_IDLE, os.sched_param(0))

for _ in range(50):
    contextvars.Context().run(backward)
    if late.wait(0.1):
        print("late")
        break
sys.deleted_in_shutdown = ShutsDownSlowly()
