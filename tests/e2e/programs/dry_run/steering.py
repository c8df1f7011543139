"""Reads made-up values from the card. The lines on which one could change the memory are marked."""

import math
import types

import torch

weight = torch.ones(64, 64, device="cuda")
scores = weight @ weight
loss, correct = scores.mean(), (scores.argmax(1) == 3).sum()
history, total, right = [], 0, 0


def rows_for(share):
    return torch.empty(round(share * 10), device="cuda")


print(f"loss {loss.item():.2f}, {correct.item()} correct", loss, scores)
history.append(loss.item())
total += float(loss)
right += correct.item()
print(math.exp(total), right / 64, sum(history))
if torch.isnan(loss) or not torch.isfinite(scores).all():
    raise SystemExit("diverged")
torch.empty(int((torch.arange(8, device="cuda") > 2).sum()), device="cuda")

if loss > 2 and types.SimpleNamespace(password="hunter2hunter2"):  # steers
    torch.empty(1 << 20, device="cuda")
late = loss.item()  # steers
if late > 2:
    torch.empty(1 << 20, device="cuda")
torch.empty(int(loss.item() * 10), device="cuda")  # steers
count = correct.item()  # steers
torch.empty(count, device="cuda")
rows_for(loss.item())  # steers
copied = scores.cpu()  # steers
copied[copied > 0.5].cuda()
scores[scores > 0.5]  # sizes

# What a graph writes is not seen, so what was known before it is only a guess afterwards.
length = torch.zeros((), dtype=torch.long, device="cuda")
graph = torch.cuda.CUDAGraph()
with torch.cuda.graph(graph):
    length += 1
graph.replay()
torch.empty(length.item(), device="cuda")  # steers
