"""Reads from a loss's graph how it depends on the samples of the batch, and notes the largest cross entropy."""

from __future__ import annotations

import enum
import re
from typing import Any, NamedTuple

import torch

from ..values import operators, shadows
from . import places, watching
from .places import Place


class Reduction(enum.IntEnum):
    """The numbers are PyTorch's."""

    OTHER = 0
    MEAN = 1
    SUM = 2


_RESHAPING = re.compile(r"(ToCopy|Clone|View|UnsafeView|Squeeze|Alias|T|Transpose|Permute|Expand)Backward\d")


def _inputs(node: Any) -> list[Any]:
    return [each for each, _ in node.next_functions if each is not None]


def nodes_under(losses: list[Any]) -> set[Any]:
    pending = [each.grad_fn for each in losses if getattr(each, "grad_fn", None) is not None]
    seen = set(pending)
    while pending:
        new = set(_inputs(pending.pop())) - seen
        seen |= new
        pending += new
    return seen


def _is_label_smoothing(node: Any) -> bool:
    """The term that cross_entropy adds for it, which is divided by the number of targets."""
    for kind in ("Div", "Sum", "MaskedFill", "Neg", "Sum"):
        if not node.name().startswith(f"{kind}Backward") or len(_inputs(node)) != 1:
            return False
        (node,) = _inputs(node)
    return bool(node.name().startswith("LogSoftmaxBackward"))


def reduction_of(node: Any) -> Reduction:
    """Of a scalar. A mean or a sum over a batch can be put together from those over its parts."""
    name, inputs = node.name(), _inputs(node)
    if hasattr(type(node), "_saved_reduction"):
        return Reduction(node._saved_reduction)
    if name.startswith(("MeanBackward", "SumBackward")):
        return Reduction.MEAN if name.startswith("Mean") else Reduction.SUM
    if _is_label_smoothing(node):
        return Reduction.MEAN
    is_quotient = name.startswith("DivBackward") and node.next_functions[0][0] is not None
    is_scaled = (is_quotient or name.startswith("MulBackward")) and len(inputs) == 1
    if not (is_scaled or _RESHAPING.fullmatch(name) or name.startswith(("AddBackward", "SubBackward", "NegBackward"))):
        return Reduction.OTHER
    found = {reduction_of(each) for each in inputs}
    # What a sum is divided by may or may not follow the batch.
    return found.pop() if len(found) == 1 and not (is_quotient and Reduction.SUM in found) else Reduction.OTHER


def _is_weight(node: Any) -> bool:
    while _RESHAPING.fullmatch(node.name()):
        (node,) = _inputs(node)
    return bool(node.name().endswith("AccumulateGrad"))


def compares_samples(nodes: set[Any], batch: int) -> bool:
    """As a contrastive loss does, by a product of the batch's features with each other."""
    for node in nodes:
        if node.name() in ("MmBackward0", "CdistBackward0") and len(inputs := _inputs(node)) == 2:
            rows, columns = node._input_metadata[0].shape[-2:]
            if rows % batch == 0 and columns % batch == 0 and not any(map(_is_weight, inputs)):
                return True
    return False


class CrossEntropy(NamedTuple):
    size: int  # of its logits, in bytes
    place: Place
    through: frozenset[str]  # the libraries' functions between the user's line and the operator
    reduction: Reduction
    options: dict[str, Any]  # of an nn.CrossEntropyLoss, which are not in the call


largest_cross_entropy: CrossEntropy | None = None
# Whether samples count for different amounts in a mean, as padded ones do.
has_uneven_samples = False
batch = 1


@watching.hook
def _note_loss(named: dict[str, Any]) -> None:
    global largest_cross_entropy, has_uneven_samples
    scores, targets = named["self"], named["target"]
    if not scores.requires_grad:
        return
    has_weights = named.get("weight") is not None
    has_uneven_samples |= has_weights
    if not has_uneven_samples and targets.numel() % batch == 0 and (known := shadows.read(targets)):
        counts = (known.tensor != named["ignore_index"]).reshape(batch, -1).sum(1)
        has_uneven_samples = bool(counts.min() != counts.max())
    if has_weights or (largest_cross_entropy and scores.nbytes <= largest_cross_entropy.size):
        return
    frames = places.library_frames()
    options = {}
    for module in (places.local_variables(frame).get("self") for frame in frames):
        if isinstance(module, torch.nn.CrossEntropyLoss):
            options = {"ignore_index": module.ignore_index, "label_smoothing": module.label_smoothing}
    if stack := places.stack():
        through = frozenset(frame.f_code.co_name for frame in frames)
        largest_cross_entropy = CrossEntropy(scores.nbytes, stack[-1], through, Reduction(named["reduction"]), options)


def start() -> None:
    operators.watchers.update(nll_loss_forward=_note_loss, nll_loss2d_forward=_note_loss)
