"""Runs a GPU out of memory, in one of two ways that PyTorch's error message does little to tell apart.

    memtrace run -- python examples/gpu_oom.py fragmented
    memtrace run -- python examples/gpu_oom.py full

Sizes follow the card's free memory, which should be 2 GiB or more. Without a GPU, put `scripts/with-fake-gpu` first.
"""

import argparse

import torch
from torch import nn

WIDTH = 1024


def fragmented(free_rows):
    """Keeps a small piece from between each pair of large buffers. Expandable segments cure this."""
    samples = []
    workspace = torch.empty(free_rows * 9 // 10, WIDTH, device="cuda")
    del workspace  # its segment stays in PyTorch's cache, and the next tensors are cut from it
    buffers = []
    for _ in range(8):
        buffers.append(torch.randn(free_rows // 10, WIDTH, device="cuda"))
        samples.append(buffers[-1][:512].clone())
    buffers.clear()
    return torch.zeros(free_rows // 2, WIDTH, device="cuda"), samples


def full(free_rows):
    """Evaluates without torch.no_grad() and keeps the scores, and with each score the graph behind it."""
    model = nn.Sequential(nn.Linear(WIDTH, 4 * WIDTH), nn.ReLU(), nn.Linear(4 * WIDTH, 1)).cuda()
    scores = []
    for _ in range(100):
        batch = torch.randn(free_rows // 100, WIDTH, device="cuda")
        scores.append(model(batch).mean())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("way", nargs="?", choices=["fragmented", "full"], default="fragmented")
    way = {"fragmented": fragmented, "full": full}[parser.parse_args().way]
    way(torch.cuda.mem_get_info()[0] // (4 * WIDTH))
