"""Target masks from a DataLoader worker are kept for a final metric.
Each one holds a shared-memory segment, which does not come from the heap."""

import sys

import torch
from torch import nn
from torch.utils.data import DataLoader, Dataset

STEPS = 30
FIXED = "--fixed" in sys.argv
torch.manual_seed(0)
torch.set_num_threads(1)


class Tiles(Dataset):
    def __len__(self):
        return STEPS * 8

    def __getitem__(self, index):
        image = torch.randn(3, 128, 128)
        return image, (image[:1] > 0).float()


if __name__ == "__main__":
    model = nn.Conv2d(3, 1, 1).eval()
    loader = DataLoader(Tiles(), batch_size=8, num_workers=1)
    targets, error = [], 0.0
    with torch.no_grad():
        for images, masks in loader:  # allocates
            error += (model(images).sigmoid() - masks).abs().mean().item()
            targets.append(masks.mean().item() if FIXED else masks)
    coverage = sum(t if FIXED else t.mean().item() for t in targets)
    print(f"error {error / STEPS:.4f}, coverage {coverage / STEPS:.4f}")
