"""Has torchrun start one process, which forks the ranks of all hosts (world/forking.py)."""

from __future__ import annotations

import fcntl
import json
import os
import sys
from types import ModuleType
from typing import Any

from .. import lines, plan
from ..control import ending
from ..world import forking


def _is_first_launcher() -> bool:
    """A script may start one for each host. The lock lasts as long as the process."""
    try:
        lock = os.open(os.path.join(plan.current.results, "launcher"), os.O_WRONLY | os.O_CREAT)
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _is_last() -> bool:
    """Whether this launcher is the whole command, and nobody wants the files that its ranks write."""
    is_alone = not lines.is_own(sys.argv[0]) and not ending.is_of_the_job(os.getppid())
    return is_alone and plan.current.fold and not plan.current.keeps_files


def adapt(launcher: ModuleType) -> None:
    launch_agent = launcher.launch_agent

    def launch_once(config: Any, entrypoint: Any, args: list[Any], *more: Any, **options: Any) -> Any:
        if config.max_nodes > 1 and not _is_first_launcher():
            return {}
        # A shell script, or a list of visible cards for each rank, would tell ranks apart before they are forked.
        is_python = entrypoint == os.getenv("PYTHON_EXEC", sys.executable)
        forks = is_python and not getattr(config, "virtual_local_rank", False)
        per_host = min(config.nproc_per_node, forking.CARDS_IN_A_HOST)
        arguments = list(map(str, args)) if forks else []
        shape = forking.Shape(config.max_nodes * config.nproc_per_node, per_host, forks, arguments, _is_last())
        if shape.size > max(plan.current.cards, per_host):
            ending.refuse("too_few_cards", str(shape.size))
        if shape.is_last:
            ending.hurry_at_exit()
        os.environ[forking.VARIABLE] = json.dumps(shape)
        config.min_nodes = config.max_nodes = 1
        config.nproc_per_node = 1 if shape.forks else per_host
        config.max_restarts = 0
        config.rdzv_backend, config.rdzv_endpoint, config.rdzv_configs = "c10d", "localhost:0", {}
        config.local_addr = "localhost"
        return launch_agent(config, entrypoint, args, *more, **options)

    vars(launcher)["launch_agent"] = launch_once
