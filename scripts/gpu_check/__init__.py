"""Compares memtrace with PyTorch's own figures on a card, and records what a dry run needs to know of that card.

`programs` run on the card, each in a process of its own. `checks` start them and judge what they found. `plan` puts the
checks in order, and `runner` keeps them within the time limit. Only `programs` import torch.
"""
