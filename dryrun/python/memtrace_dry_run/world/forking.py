"""Starts the ranks of a job from one process, which has done their imports.

That process runs the job until its rank could matter: until it reads a variable that tells ranks apart, uses CUDA,
or has imported torch and calls anything. There it forks, each child goes on as one rank, and the parent stays to
start more of them when they are called.
"""

from __future__ import annotations

import builtins
import contextlib
import fcntl
import importlib
import json
import os
import random
import signal
import stat
import sys
import threading
import time
from collections.abc import Callable, Iterator
from types import FrameType, ModuleType
from typing import Any, NamedTuple, NoReturn

from .. import imports, lines, plan, tracer
from ..control import ending
from . import members
from .members import State, World

VARIABLE = "MEMTRACE_DRY_RUN_WORLD"
# In an argument, as torchrun spells it.
LOCAL_RANK = "${local_rank}"
# A world of up to this many ranks runs whole.
WHOLE = 16
CARDS_IN_A_HOST = 8
RANK_VARIABLES = ("RANK", "LOCAL_RANK", "GROUP_RANK", "ROLE_RANK")
# Scripts call these between their imports, to set a variable or the path.
_PREPARING_FILES = ("<frozen ", "<memtrace", "/os.py", "/posixpath.py", "/pathlib.py", "/pathlib/", "/warnings.py")
_PREPARING_CALLS = ("insert", "append")
_SECONDS_TO_END = 5


class Shape(NamedTuple):
    size: int
    per_host: int
    forks: bool  # If not, the launcher starts the first host's ranks itself.
    arguments: list[str]  # the last of the command's, some of which may have LOCAL_RANK in them
    is_last: bool = False  # Nothing runs after the ranks.

    def variables(self) -> dict[str, str]:
        hosts = -(-self.size // self.per_host)
        sizes = {"WORLD": self.size, "ROLE_WORLD": self.size, "LOCAL_WORLD": self.per_host, "GROUP_WORLD": hosts}
        return {f"{name}_SIZE": str(size) for name, size in sizes.items()}

    def first_ranks(self) -> list[int]:
        """Of a large world: the first host's, the first of the second, and the last."""
        if chosen := [rank for rank in plan.current.ranks if rank < self.size]:
            return chosen
        return list(range(self.size)) if self.size <= WHOLE else [*range(max(self.per_host, 2) + 1), self.size - 1]


def _is_main(frame: FrameType | None) -> bool:
    return frame is not None and frame.f_globals.get("__name__") == "__main__"


def _is_importing_a_library() -> bool:
    module = next((each for each in lines.frames(sys._getframe()) if each.f_code.co_name == "<module>"), None)
    return module is not None and not _is_main(module) and not lines.is_own(module.f_code.co_filename)


def _own_files() -> None:
    """A file that is open for reading would otherwise have one position for all ranks."""
    for descriptor in map(int, os.listdir("/proc/self/fd")):
        with contextlib.suppress(OSError):
            is_read = fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE == os.O_RDONLY
            if is_read and stat.S_ISREG(os.fstat(descriptor).st_mode):
                again = os.open(f"/proc/self/fd/{descriptor}", os.O_RDONLY)
                os.lseek(again, os.lseek(descriptor, 0, os.SEEK_CUR), os.SEEK_SET)
                os.dup2(again, descriptor, os.get_inheritable(descriptor))
                os.close(again)


class _Arguments(list[str]):
    """Serves as sys.argv where that tells ranks apart."""

    before_reading: Callable[[], None]

    def __getitem__(self, key: Any) -> Any:
        if key not in (0, slice(1)):
            self.before_reading()
        return super().__getitem__(key)

    def __iter__(self) -> Iterator[str]:
        self.before_reading()
        return super().__iter__()


class _Starter:
    def __init__(self, shape: Shape) -> None:
        self._shape = shape
        self._undo: list[tuple[Any, str, Any]] = []
        self._children: dict[int, int] = {}  # their ranks
        self._has_forked = False
        self._depth = 0  # of imports
        self._listed: list[str] = []

    def _replace(self, owner: Any, name: str, function: Callable[..., Any]) -> None:
        self._undo.append((owner, name, vars(owner).get(name)))
        setattr(owner, name, function)

    def _fork_before(self, owner: Any, name: str, matters: Callable[..., bool] = lambda *args: True) -> None:
        function = getattr(owner, name)

        def fork_and_call(*args: Any, **kwargs: Any) -> Any:
            if matters(*args):
                self._fork()
            return function(*args, **kwargs)

        self._replace(owner, name, fork_and_call)

    def _listing(self, list_names: Callable[[Any], Iterator[str]]) -> Callable[[Any], Iterator[str]]:
        def list_and_remember(variables: Any) -> Iterator[str]:
            names = list(list_names(variables))
            if _is_importing_a_library():
                self._listed += [name for name in names if name in RANK_VARIABLES]
            return iter(names)

        return list_and_remember

    def _tells_rank(self, variables: Any, key: str, *value: str) -> bool:
        """Libraries go through all variables as they are imported, to copy them or in search of their own.

        They then ask with the very string that the listing gave them, and not with one that they have spelt.
        """
        return key in RANK_VARIABLES and not any(key is name for name in self._listed)

    def watch(self) -> None:
        # A library that makes a tensor as it is imported would otherwise begin a trace of this process.
        tracer.set_unrecorded(True)
        # The usual check starts CUDA, and torch then refuses to use it after a fork.
        os.environ["PYTORCH_NVML_BASED_CUDA_CHECK"] = "1"
        variables = type(os.environ)
        for name in ("__getitem__", "__setitem__", "__delitem__"):
            self._fork_before(variables, name, self._tells_rank)
        self._replace(variables, "__iter__", self._listing(variables.__iter__))
        self._replace(variables, "__contains__", lambda own, key: own.encodekey(key) in own._data)
        if any(LOCAL_RANK in word for word in self._shape.arguments):
            sys.argv = _Arguments(sys.argv)
            sys.argv.before_reading = self._fork
        self._fork_before(threading.Thread, "start")
        self._fork_before(os, "fork")
        self._replace(builtins, "__import__", self._importing(builtins.__import__))
        imports.after("torch", self._watch_torch)

    def _watch_torch(self, torch: ModuleType) -> None:
        if self._has_forked:
            return
        for name in ("_cuda_init", "_cuda_getDeviceCount", "_cuda_setDevice"):
            self._fork_before(torch._C, name)
        self._fork_before(torch.nn.Module, "register_parameter")
        self._fork_before(torch.distributed.distributed_c10d, "_get_default_timeout")

    def _importing(self, do_import: Callable[..., Any]) -> Callable[..., Any]:
        def import_unwatched(*args: Any, **kwargs: Any) -> Any:
            if self._has_forked:
                return do_import(*args, **kwargs)
            was_watched = sys.getprofile() is not None
            sys.setprofile(None)
            self._depth += 1
            try:
                return do_import(*args, **kwargs)
            finally:
                self._depth -= 1
                is_due = was_watched or (
                    self._depth == 0 and _is_main(sys._getframe().f_back) and "torch" in sys.modules
                )
                if is_due and not self._has_forked:
                    sys.setprofile(self._see_call)

        return import_unwatched

    def _see_call(self, frame: FrameType, event: str, function: Any) -> None:
        """Only the calls that the script itself makes count."""
        if event == "c_call" and _is_main(frame):
            is_preparing = function.__name__ in _PREPARING_CALLS
        elif event == "call" and _is_main(frame.f_back):
            is_preparing = any(part in frame.f_code.co_filename for part in _PREPARING_FILES)
        else:
            return
        if not is_preparing:
            self._fork()

    def _fork(self) -> None:
        """Returns only in a rank."""
        if self._has_forked:
            return
        sys.setprofile(None)
        if self._depth == 0 and "torch" in sys.modules:
            self._depth = 1
            imports.prepare_for_forks()
            if self._has_forked:  # An import has used the rank.
                return
        self._has_forked = True
        for owner, name, before in self._undo:
            # A library may have put its own wrapper around ours, which then only passes calls on.
            if getattr(getattr(owner, name), "__module__", "") == __name__:
                setattr(owner, name, before) if before is not None else delattr(owner, name)
        path = os.path.join(plan.current.results, f"{os.getpid()}.world")
        world = World(path, None, self._shape.size, self._shape.per_host)
        world.say("starter")
        world.say("called", self._shape.first_ranks())
        started: set[int] = set()
        while True:
            world.read()
            for rank in sorted(set(world.running()) - started):
                started.add(rank)
                if self._start(world, rank):
                    return
            self._reap(world)

    def _start(self, world: World, rank: int) -> bool:
        """True in the new process."""
        host, local = divmod(rank, self._shape.per_host)
        os.environ.update(RANK=str(rank), ROLE_RANK=str(rank), LOCAL_RANK=str(local), GROUP_RANK=str(host))
        os.environ["MEMTRACE_DRY_RUN_HOST"] = str(host)
        os.environ["MEMTRACE_DRY_RUN_STARTER"] = str(os.getpid())
        sys.stdout.flush()
        sys.stderr.flush()
        randomness = random.getstate()
        if child := os.fork():
            self._children[child] = rank
            return False
        random.setstate(randomness)
        for place, word in enumerate(self._shape.arguments, -len(self._shape.arguments)):
            if LOCAL_RANK in word:
                sys.argv = list(sys.argv)
                sys.argv[place] = word.replace(LOCAL_RANK, str(local))
        _own_files()
        if self._shape.is_last:
            ending.hurry_at_exit()
        tracer.set_unrecorded(False)
        own = members.current = World(world.log.path, rank, world.size, world.per_host)
        own.say("joined", os.getpid())
        imports.after("torch", lambda _: importlib.import_module(".joining", __package__).enter(own))
        return True

    def _reap(self, world: World) -> None:
        for child in list(self._children):
            ended, status = os.waitpid(child, os.WNOHANG)
            if ended and status != 0:
                del self._children[child]
                self._fail(os.waitstatus_to_exitcode(status))
            if ended:
                world.say("ended", self._children.pop(child), "")
        world.read()
        if not self._children and all(state is State.ENDED for state in world.states.values()):
            os._exit(0)
        time.sleep(0.03)

    def _fail(self, status: int) -> NoReturn:
        """As a launcher does, it ends all ranks once one has failed."""
        for number in (signal.SIGTERM, signal.SIGKILL):
            for child in self._children:
                os.kill(child, number)
            deadline = time.monotonic() + _SECONDS_TO_END
            while self._children and time.monotonic() < deadline:
                time.sleep(0.02)
                self._children = {
                    pid: rank for pid, rank in self._children.items() if not os.waitpid(pid, os.WNOHANG)[0]
                }
        if self._shape.size > plan.current.cards and "torch" in sys.modules:
            ending.refuse("too_few_cards", str(self._shape.size))
        os._exit(status if status > 0 else 128 - status)


def start() -> None:
    """In a process that a launcher has started. That has set the variables as if the job were smaller."""
    if VARIABLE not in os.environ:
        return
    shape = Shape(*json.loads(os.environ.pop(VARIABLE)))
    os.environ.update(shape.variables())
    if shape.is_last:
        ending.hurry_at_exit()
    if shape.forks and shape.size > 1:
        # Each rank would otherwise start a pool of compilers, which imports torch again.
        os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", "1")
        _Starter(shape).watch()
