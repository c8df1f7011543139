"""Takes two steps with each of PyTorch's features that reaches a CUDA library, and prints the peak of each as JSON."""

import json

import torch
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.checkpoint import checkpoint

peaks = {}


def train(name, model, shape, forward=lambda model, x: model(x), **options):
    torch.cuda.reset_peak_memory_stats()
    optimizer = torch.optim.AdamW(model.cuda().parameters(), **options)
    scaler = torch.amp.GradScaler()
    for _ in range(2):
        with torch.autocast("cuda"):
            output = forward(model, torch.ones(shape, device="cuda"))
            loss = (output[0] if isinstance(output, tuple) else output).float().mean()
        scaler.scale(loss).backward()
        scaler.unscale_(optimizer)
        nn.utils.clip_grad_norm_(model.parameters(), 1)
        scaler.step(optimizer)
        scaler.update()
        optimizer.zero_grad()
    assert optimizer.state
    peaks[name] = [torch.cuda.max_memory_allocated(), torch.cuda.memory_stats()["allocation.all.allocated"]]


def attend(model, x):
    query = model(x)
    return nn.functional.scaled_dot_product_attention(query, query, query, is_causal=True)


norms = [nn.BatchNorm2d(8), nn.GroupNorm(2, 8), nn.InstanceNorm2d(8, affine=True), nn.LayerNorm(30)]
train("convolution", nn.Sequential(nn.Conv2d(3, 8, 3), *norms, nn.MaxPool2d(2), nn.Dropout()), (4, 3, 32, 32))
train("lstm", nn.LSTM(8, 16, 2, dropout=0.1, bidirectional=True, proj_size=4), (5, 2, 8))
train("gru", nn.GRU(8, 16, bias=False), (5, 2, 8))
train("fused", nn.Linear(512, 512), (64, 512), fused=True)
layer = nn.TransformerEncoderLayer(256, 4, batch_first=True)
train("checkpoint", layer, (8, 128, 256), lambda model, x: checkpoint(model, x, use_reentrant=False))
for backend in ("MATH", "FLASH_ATTENTION", "EFFICIENT_ATTENTION", "CUDNN_ATTENTION"):
    with sdpa_kernel(getattr(SDPBackend, backend)):
        train(backend, nn.Linear(64, 64), (2, 4, 256, 64), attend)

model, x = nn.Linear(256, 256).cuda(), torch.ones(32, 256, device="cuda")
graph = torch.cuda.CUDAGraph()
model(x)
with torch.cuda.graph(graph):
    y = model(x + torch.rand_like(x))
graph.replay()
peaks["graph"] = torch.cuda.memory_reserved()
print(json.dumps(peaks))
