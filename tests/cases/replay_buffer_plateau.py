"""Nothing is wrong: a bounded replay buffer fills during the first 16 steps, then stays level."""

import random
from collections import deque

import torch
from torch import nn

STEPS = 40
random.seed(0)
torch.manual_seed(0)
torch.set_num_threads(1)

critic = nn.Sequential(nn.Linear(512, 128), nn.ReLU(), nn.Linear(128, 1))
optimizer = torch.optim.RMSprop(critic.parameters(), lr=1e-4)
replay = deque(maxlen=16)
for step in range(STEPS):
    observations = torch.randn(256, 512)
    rewards = observations[:, :1].tanh()
    replay.append((observations, rewards))
    x, y = random.choice(replay)
    loss = nn.functional.smooth_l1_loss(critic(x), y)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print(f"buffer {len(replay)}, loss {loss.item():.4f}")
