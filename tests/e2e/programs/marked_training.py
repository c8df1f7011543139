"""A small training run with regions, names that look like markup, and torch.profiler around one step."""

import sys
from pathlib import Path

import torch

sys.path.insert(0, str(Path(__file__).resolve().parents[3] / "python"))
import memtrace

MARKUP = "</script><img src=x onerror=console.error(1)><!--{{data}};"


def hoard():
    return torch.empty(3 << 20, dtype=torch.uint8)  # a secret <b>line</b> # hoards


hoard.__code__ = hoard.__code__.replace(co_name=MARKUP)
if hasattr(hoard.__code__, "co_qualname"):
    hoard.__code__ = hoard.__code__.replace(co_qualname=MARKUP)

kept = hoard()
model = torch.nn.Sequential(torch.nn.Linear(256, 512), torch.nn.GELU(), torch.nn.Linear(512, 16))
optimizer = torch.optim.Adam(model.parameters())
for _ in range(8):
    batch = torch.randn(1024, 256)
    loss = model(batch).square().mean()
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()

with memtrace.region(MARKUP):
    torch.empty(1 << 20, dtype=torch.uint8)

with torch.profiler.profile(profile_memory=True) as profiler:
    torch.empty(123_457, dtype=torch.uint8)
profiler.export_chrome_trace("profile.json")
