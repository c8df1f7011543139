"""A thread frees 4 MiB just before or just after the peak of each step, as a collective's worker does.

Usage: racing_free.py early|late [MORE_MIB]
"""

import queue
import sys
import threading

import torch


def mib(count):
    return torch.empty(count << 20, dtype=torch.uint8)


def free_what_comes():
    while True:
        handed.get().clear()
        handed.task_done()


def hand_over(box):
    handed.put(box)
    handed.join()


handed = queue.Queue()
threading.Thread(target=free_what_comes, daemon=True).start()
weights = mib(30 + int(sys.argv[2]) if sys.argv[2:] else 30)
for _ in range(5):
    box = [mib(4)]
    if sys.argv[1] == "early":
        hand_over(box)
    activations = mib(20)
    hand_over(box)
    del activations
