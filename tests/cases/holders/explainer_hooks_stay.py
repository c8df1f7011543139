"""A saliency explainer is made for each image and never removes its hook. The layer keeps every
explainer alive, and each old one goes on copying activations, so growth is quadratic."""

import sys

import torch
from torch import nn

STEPS = 24
FIXED = "--fixed" in sys.argv
torch.manual_seed(0)
torch.set_num_threads(1)


class Explainer:
    def __init__(self, model, layer):
        self.model, self.maps = model, []
        self.handle = layer.register_forward_hook(self.remember)  # holder

    def remember(self, layer, inputs, output):
        self.maps.append(output.detach().clone())  # allocates

    def explain(self, image):
        self.model.zero_grad()
        self.model(image).max().backward()
        return (self.maps[-1].mean() * image.grad.abs().mean()).item()


model = nn.Sequential(
    nn.Conv2d(3, 16, 3, padding=1), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(16, 5)
)
for step in range(STEPS):
    explainer = Explainer(model, model[1])
    score = explainer.explain(torch.randn(1, 3, 32, 32, requires_grad=True))
    if FIXED:
        explainer.handle.remove()
    del explainer
print(f"score {score:.6f}")
