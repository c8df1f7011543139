"""Lets rank 0 stand for all ranks of a distributed job.

torchrun starts it alone. Under any other launcher, the other ranks end when they would join the group. Nothing is
sent over the network, so a dry run cannot disturb a real job at the same address.
"""

from __future__ import annotations

import ast
import functools
import inspect
import os
import re
from types import ModuleType
from typing import Any

import torch

from . import notes, own_code, values

_RANK = re.compile(r"(.*_)?rank|process_index", re.IGNORECASE)


def _check_cards(ranks: int) -> None:
    if ranks > int(os.environ["MEMTRACE_DRY_RUN_CARDS"]):
        notes.refuse("too_few_cards", str(ranks))


def launch_one_rank(launcher: ModuleType) -> None:
    launch_agent = launcher.launch_agent

    def launch_alone(config: Any, *args: Any, **kwargs: Any) -> Any:
        ranks = config.max_nodes * config.nproc_per_node
        _check_cards(ranks)
        # The agent sets WORLD_SIZE by what it starts. libraries.start() puts these in its place.
        os.environ["MEMTRACE_DRY_RUN_WORLD"] = f"{ranks} {config.nproc_per_node} {config.max_nodes}"
        config.min_nodes = config.max_nodes = config.nproc_per_node = 1
        config.max_restarts = 0
        config.rdzv_backend, config.rdzv_endpoint, config.rdzv_configs = "c10d", "localhost:0", {}
        config.local_addr = "localhost"
        return launch_agent(config, *args, **kwargs)

    vars(launcher)["launch_agent"] = launch_alone


def _doubt_lines_that_tell_ranks_apart() -> None:
    """`rank == 0` guards logging and saving, and that branch has run. Any other use can make a rank differ."""

    def is_rank(node: ast.AST) -> bool:
        name = own_code.name_of(node)
        return bool(_RANK.fullmatch(name)) and "lora" not in name.lower()

    harmless: set[ast.AST] = set()
    for line, node in own_code.nodes():
        if isinstance(node, (ast.Call, ast.Assign)) and "seed" in ast.dump(node).lower():
            harmless.update(ast.walk(node))
        if node in harmless:
            continue
        if isinstance(node, ast.Compare) and any(map(is_rank, sides := [node.left, *node.comparators])):
            others = [ast.unparse(side) for side in sides if not is_rank(side)]
            differs = not all(re.fullmatch(r"0|-1|None|'0'|[\[({](-1, 0|0, -1)[])}]", other) for other in others)
        else:
            differs = isinstance(node, ast.BinOp) and (is_rank(node.left) or is_rank(node.right))
        if differs:
            notes.doubt("rank", line=line)


def start() -> None:
    if not torch.distributed.is_available():
        return
    c10d = torch.distributed.distributed_c10d
    init_process_group, new_group = c10d.init_process_group, c10d._new_process_group_helper

    @functools.wraps(init_process_group)
    def init_alone(*args: Any, **kwargs: Any) -> Any:
        given = inspect.signature(init_process_group).bind(*args, **kwargs).arguments
        query = dict(re.findall(r"(rank|world_size)=(\d+)", given.get("init_method") or ""))
        for name in ("rank", "world_size"):
            if given.get(name, -1) in (-1, None):
                given[name] = int(query.get(name, os.environ.get(name.upper(), -1)))
        if given["rank"] < 0 or given["world_size"] < 0:
            return init_process_group(*args, **kwargs)  # Its own message says what is missing.
        if given["rank"] != 0:
            notes.leave(0)
        _check_cards(given["world_size"])
        values.start()
        if given["world_size"] > 1:
            notes.fact("dry_run.ranks", str(given["world_size"]))
            notes.before_leaving.append(_doubt_lines_that_tell_ranks_apart)
        return init_process_group(**{**given, "init_method": None, "store": torch.distributed.HashStore()})

    def new_group_without_gloo(size: int, rank: int, ranks: Any, backend: str, *args: Any, **kwargs: Any) -> Any:
        """Gloo would wait for the other ranks. PyTorch's fake backend moves nothing, like the stand-in's NCCL."""
        if "gloo" in backend:
            import torch.testing._internal.distributed.fake_pg  # noqa: F401

            backend = c10d.Backend(backend.replace("gloo", "fake"))
        return new_group(size, rank, ranks, backend, *args, **kwargs)

    c10d.init_process_group = torch.distributed.init_process_group = init_alone
    torch.distributed.device_mesh.init_process_group = init_alone
    c10d._new_process_group_helper = new_group_without_gloo
