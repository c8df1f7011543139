"""Spreads the weights, their gradients and the optimizer's state over several cards, with FSDP or ZeRO stage 3."""

from __future__ import annotations

import ast
import sys
from collections.abc import Iterator
from typing import Any

from ..survey import objects, places
from ..survey.frameworks import Framework
from ..survey.passes import Backward
from . import accumulation, activation_checkpointing, offers, source
from .offers import Offer
from .source import Unsuitable

_CARDS = (2, 4, 8, 16, 32, 64, 128)
_CARDS_ON_A_HOST = 8


def _under_trainer(framework: Framework) -> list[Any]:
    if framework.values["has_deepspeed"]:
        raise Unsuitable  # Its own file says what is sharded.
    is_old = sys.modules["transformers"].__version__.startswith("4.")
    return [offers.setting(framework, "fsdp", "full_shard auto_wrap" if is_old else True)]


def _layer_class(training: Backward) -> type:
    if not training.model.stacks:
        raise Unsuitable
    return training.model.stacks[0].kind


def _under_lightning(training: Backward, framework: Framework) -> list[Any]:
    place, call = offers.call_of(framework.made)
    edits: list[Any] = []
    kind, package = _layer_class(training), framework.made.kind.__module__.partition(".trainer")[0]
    is_here = getattr(sys.modules.get(kind.__module__), "__file__", None) == place.line.file
    layer = kind.__name__ if is_here else source.imported(place, edits, kind.__module__, kind.__name__)
    strategy = source.imported(place, edits, f"{package}.strategies", "FSDPStrategy")
    return edits + source.set_keyword(place, call, "strategy", f"{strategy}(auto_wrap_policy={{{layer}}})")


def _under_accelerate(training: Backward, framework: Framework) -> list[Any]:
    place, call = offers.call_of(framework.made)
    edits: list[Any] = []
    plugin = source.imported(place, edits, "accelerate", "FullyShardedDataParallelPlugin")
    wrapped = f'transformer_cls_names_to_wrap=["{_layer_class(training).__name__}"]'
    text = f'{plugin}(fsdp_version=2, auto_wrap_policy="transformer_based_wrap", {wrapped})'
    return edits + source.set_keyword(place, call, "fsdp_plugin", text)


def _wrapper_of(statement: ast.Assign) -> str:
    return places.last_name(statement.value.func) if isinstance(statement.value, ast.Call) else ""


def _in_a_plain_loop(training: Backward) -> list[Any]:
    name = training.model.name
    if name is None or name.bare_path:
        raise Unsuitable
    place, edits = name.place, list[Any]()
    origins, assignments = source.origins(name), source.assignments_to(name)
    torch = source.imported(place, edits, "torch")
    fully_shard = source.imported(place, edits, "torch.distributed.fsdp", "fully_shard")
    new_lines = []
    if training.ranks == 0:
        rank = f'int({source.imported(place, edits, "os")}.environ["LOCAL_RANK"])'
        new_lines += [f"{torch}.cuda.set_device({rank})", f'{torch}.distributed.init_process_group("nccl")']
    # The whole model would be gathered at once unless its parts are sharded too.
    parts = training.model.stacks or list(filter(None, [training.model.chain]))
    if stacks := [each for each in parts if each.name and each.name.variable == name.variable]:
        layer, layers = source.fresh(place, "layer"), activation_checkpointing.layers_text(stacks, sys.maxsize, True)
        new_lines += [f"for {layer} in {layers}:", f"\t{fully_shard}({layer})"]
    new_lines.append(f"{fully_shard}({name.variable})")

    for origin in origins:  # fully_shard moves one layer at a time to the card.
        edits += source.cut_after(place, origin.statement.value, origin.made)
    replicating = [each for each in assignments if _wrapper_of(each) in ("DDP", "DistributedDataParallel")]
    for statement in replicating:
        edits += source.replace(place, statement.value, name.variable)
    others = [
        each for each in assignments if each not in replicating and _wrapper_of(each) not in ("compile", "to", "cuda")
    ]
    made = [each.statement for each in origins]
    last = max([*others, *made], key=source.start_of)
    return edits + [
        edit for each in (made if last in made else [last]) for edit in source.insert_after(place, each, new_lines)
    ]


def _sharded(training: Backward) -> list[Any]:
    framework = training.framework
    if training.model.is_sharded:
        return []
    if framework is None:
        return _in_a_plain_loop(training)
    if framework.name == objects.TRAINER:
        return _under_trainer(framework)
    if framework.name == objects.DEEPSPEED:
        return [offers.setting(framework, "zero_optimization", {"stage": 3})]
    return (_under_lightning if framework.name == objects.LIGHTNING else _under_accelerate)(training, framework)


def _batches(training: Backward, ranks: int, cards: int) -> Iterator[tuple[list[Any], list[str]]]:
    """The changes that keep a step's samples the same, with the present size of a pass and then with the smallest."""
    try:
        size, steps = accumulation.batch_of(training)
    except Unsuitable:
        yield [], ["larger_batch"] * (cards > ranks)
        return
    each, rest = divmod(size * steps * ranks, cards)
    each += rest > 0
    assert training.framework is not None
    total = (
        [offers.setting(training.framework, "train_batch_size", each * cards)]
        if rest and training.framework.values.get("has_train_batch_size")
        else []
    )
    largest = max(n for n in range(1, size + 1) if each % n == 0)
    # While Trainer accumulates, FSDP keeps whole gradients on every card, which takes more than a smaller batch saves.
    for smaller in [largest] if training.framework.name == objects.TRAINER else dict.fromkeys([largest, 1]):
        caveats = accumulation.caveats(training) if smaller != size else []
        yield (
            accumulation.set_batch(training, smaller, each // smaller) + total,
            caveats + ["larger_batch"] * (rest > 0),
        )


def _over_more_cards(training: Backward) -> Iterator[Offer]:
    framework, ranks, is_sharded = training.framework, max(training.ranks, 1), training.model.is_sharded
    sharded = _sharded(training)
    caveats = ["sharded_state"] * (framework is None and not is_sharded) + ["same_data"] * (
        framework is None and ranks == 1
    )
    starts_its_ranks = framework is not None and framework.name == objects.LIGHTNING
    for cards in sorted({*_CARDS, ranks} - {1}):
        if cards < ranks + is_sharded or (starts_its_ranks and cards > _CARDS_ON_A_HOST):
            continue
        devices = (
            [offers.setting(framework, "devices", cards)] if framework and starts_its_ranks and cards != ranks else []
        )
        percent = 100 - 100 * (ranks if is_sharded else 1) // cards
        for changes, more in _batches(training, ranks, cards):
            needs_launcher = cards != ranks and not starts_its_ranks
            yield Offer(
                sharded + devices + changes, percent, caveats + more, cards=cards, needs_launcher=needs_launcher
            )


WAYS = (_over_more_cards,)
