"""Notes where the job makes its trainers, loaders and optimizers, and gives a framework the settings of a trial."""

from __future__ import annotations

import dataclasses
import functools
import inspect
import json
import os
from collections.abc import Callable
from types import ModuleType
from typing import Any

import torch

from .. import imports, plan
from ..adapters import dynamo
from . import places, watching
from .places import Place

TRAINER, LIGHTNING, ACCELERATE, DEEPSPEED = "trainer", "lightning", "accelerate", "deepspeed"
LOADER, OPTIMIZER = "loader", "optimizer"


@dataclasses.dataclass(eq=False)
class Made:
    """All objects of one kind that one call in the user's code makes."""

    owner: str  # names them in a trial too, where an edit may have moved their line
    place: Place | None
    is_direct: bool  # the user's line calls the constructor itself
    is_parsed: bool  # HfArgumentParser has made them from the script's flags
    kind: type = object
    values: dict[str, Any] = dataclasses.field(default_factory=dict)
    identity: int = 0  # of the latest one


made: dict[str, dict[Place | None, Made]] = {}


def _here(group: str) -> Made:
    place = next(reversed(places.stack()), None)
    known = made.setdefault(group, {})
    if place not in known:
        functions = {frame.f_code.co_name for frame in places.library_frames()}
        is_direct = functions <= {"__init__", "__post_init__", "insert_env_defaults"}  # Lightning's decorator
        known[place] = Made(f"{group} {len(known)}", place, is_direct, "parse_args_into_dataclasses" in functions)
    return known[place]


def find(group: str, thing: Any) -> Made | None:
    """For a copy, the latest of the group."""
    known = list(made.get(group, {}).values())
    return next((each for each in known if each.identity == id(thing)), known[-1] if known else None)


def _set_attributes(arguments: inspect.BoundArguments, key: str, value: Any) -> None:
    setattr(arguments.arguments["self"], key, value)


def _set_argument(arguments: inspect.BoundArguments, key: str, value: Any) -> None:
    arguments.arguments[key] = value


def _set_in_config(arguments: inspect.BoundArguments, key: str, value: Any) -> None:
    config = arguments.arguments["config"]
    if not isinstance(config, dict):
        with open(os.fspath(config)) as file:
            config = arguments.arguments["config"] = json.load(file)
    config[key] = {**config.get(key, {}), **value} if isinstance(value, dict) else value


def _watch(
    group: str,
    kind: type,
    method: str = "__init__",
    change: Callable[[inspect.BoundArguments, str, Any], None] = _set_argument,
    describe: Callable[[Any], dict[str, Any]] = lambda thing: {},
) -> None:
    construct = getattr(kind, method)

    @watching.hook
    def note(here: Made, thing: Any) -> None:
        here.kind, here.identity, here.values = type(thing), id(thing), describe(thing)

    @functools.wraps(construct)
    @dynamo.never_compiled
    def construct_and_note(thing: Any, /, *args: Any, **kwargs: Any) -> None:
        here = _here(group)
        if settings := [(key, value) for owner, key, value in plan.current.settings if owner == here.owner]:
            arguments = inspect.signature(construct).bind(thing, *args, **kwargs)
            for key, value in settings:
                change(arguments, key, value)
            args, kwargs = arguments.args[1:], arguments.kwargs
        construct(thing, *args, **kwargs)
        note(here, thing)

    setattr(kind, method, construct_and_note)


def _describe_loader(loader: Any) -> dict[str, Any]:
    return {"batch_size": loader.batch_size, "dataset": id(loader.dataset), "sampler": id(loader.batch_sampler)}


def _describe_optimizer(optimizer: Any) -> dict[str, Any]:
    return {name: optimizer.defaults[name] for name in ("fused", "foreach") if name in optimizer.defaults}


def start() -> None:
    def watch(group: str, name: str, **options: Any) -> Callable[[ModuleType], None]:
        return lambda module: _watch(group, getattr(module, name), **options)

    _watch(LOADER, torch.utils.data.DataLoader, describe=_describe_loader)
    _watch(OPTIMIZER, torch.optim.Optimizer, describe=_describe_optimizer)
    trainer = watch(TRAINER, "TrainingArguments", method="__post_init__", change=_set_attributes)
    imports.after("transformers.training_args", trainer)
    imports.after("lightning.pytorch.trainer.trainer", watch(LIGHTNING, "Trainer"))
    imports.after("pytorch_lightning.trainer.trainer", watch(LIGHTNING, "Trainer"))
    imports.after("accelerate.accelerator", watch(ACCELERATE, "Accelerator"))
    imports.after("deepspeed.runtime.config", watch(DEEPSPEED, "DeepSpeedConfig", change=_set_in_config))
