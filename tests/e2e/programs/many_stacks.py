"""One line allocates from N different stacks, or at every level of a recursion that is N deep.

Usage: many_stacks.py wide|deep N
"""

import sys

import torch

kept = []


def allocate():
    kept.append(torch.empty(64, dtype=torch.uint8))


def descend(depth):
    allocate()
    if depth > 1:
        descend(depth - 1)


count = int(sys.argv[2])
if sys.argv[1] == "wide":
    for index in range(count):
        exec(compile("allocate()", f"<caller {index}>", "exec"))
else:
    sys.setrecursionlimit(count + 100)
    descend(count)
