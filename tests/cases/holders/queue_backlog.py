"""Frames are produced twice as fast as a writer thread takes them, through a queue with no bound.
The backlog is written out at the end, so nothing is left at exit."""

import queue
import sys
import threading

import torch
from torch import nn

STEPS = 60
FIXED = "--fixed" in sys.argv
torch.manual_seed(0)
torch.set_num_threads(1)


def write_frames():
    while disk_ready.acquire() and pending.get() is not None:
        pending.task_done()


upscale = nn.Sequential(nn.Conv2d(3, 12, 3, padding=1), nn.PixelShuffle(2))
pending = queue.Queue(maxsize=4 if FIXED else 0)
disk_ready = threading.Semaphore(0)  # stands for a slow disk, without depending on timing
writer = threading.Thread(target=write_frames)
writer.start()
with torch.inference_mode():
    for step in range(STEPS):
        small = torch.rand(1, 3, 128, 128)
        frame = upscale(small)  # allocates
        if step % 2 or pending.full():
            disk_ready.release()
        pending.put(frame)  # holder
        threading.Event().wait(0.005)
disk_ready.release(STEPS + 1)
pending.put(None)
writer.join()
print(f"wrote {STEPS} frames")
