"""Nothing is wrong: a policy-gradient loop keeps each episode's graph until its one backward,
and episodes get longer as the agent improves."""

import torch
from torch import nn

STEPS = 12
torch.manual_seed(0)
torch.set_num_threads(1)

policy = nn.Sequential(nn.Linear(64, 1024), nn.Tanh(), nn.Linear(1024, 4))
optimizer = torch.optim.Adam(policy.parameters())
for episode in range(STEPS):
    log_probs = []
    for _ in range(10 + 8 * episode):
        choices = torch.distributions.Categorical(logits=policy(torch.randn(32, 64)))
        log_probs.append(choices.log_prob(choices.sample()))
    loss = -torch.stack(log_probs).mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print(f"last episode {len(log_probs)} moves, loss {loss.item():.4f}")
