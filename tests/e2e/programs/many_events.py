"""many_events.py EVENTS: churns blocks of random sizes from 200 lines, with two spikes that last one event each."""

import random
import sys

import torch

MIB = 1 << 20

makers = [eval(compile("\n" * line + "lambda n: torch.empty(n)", __file__ + ".made.py", "eval")) for line in range(200)]
random.seed(0)
live = [None] * 1000
count = int(sys.argv[1]) // 2
for i in range(count):
    live[random.getrandbits(16) % 1000] = makers[i * 7 % 200](1 + random.getrandbits(12))
    if i == count // 4:
        torch.empty(40 * MIB, dtype=torch.uint8)  # lesser spike
    if i == count * 2 // 3:
        torch.empty(64 * MIB, dtype=torch.uint8)  # spike
