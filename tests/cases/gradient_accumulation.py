"""Nothing is wrong: gradients and micro-batch outputs build up for eight steps
and are released at each update, which gives a saw-tooth."""

import torch
from torch import nn

STEPS = 40
ACCUMULATE = 8
torch.manual_seed(0)
torch.set_num_threads(1)

model = nn.Sequential(nn.Linear(128, 512), nn.ReLU(), nn.Linear(512, 1000))
optimizer = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9)
window = []
for step in range(STEPS):
    x, y = torch.randn(128, 128), torch.randint(1000, (128,))
    logits = model(x)
    loss = nn.functional.cross_entropy(logits, y) / ACCUMULATE
    loss.backward()
    window.append((logits.detach(), y))
    if (step + 1) % ACCUMULATE == 0:
        optimizer.step()
        optimizer.zero_grad()
        correct = sum((scores.argmax(1) == labels).sum().item() for scores, labels in window)
        window.clear()
print(f"correct in the last window {correct}")
