"""The part of a dry run that lives inside the job's interpreter.

One plan comes in (plan.py), and one result goes out of each process (result.py). Nothing here words a sentence.

control/    takes the job through its whole course, and skips what repeats
values/     supplies the values that steer a program, since the stand-in card computes nothing
world/      runs the ranks of a distributed job
adapters/   has one file for each library that needs help
survey/     notes what the remedies must know of the unchanged job
remedies/   has one file for each change that `memtrace fit` can try
"""

from __future__ import annotations

import os
from types import ModuleType


def _torch_is_imported(torch: ModuleType) -> None:
    import ctypes

    if not all(hasattr(ctypes.CDLL(None), name) for name in ("memtrace_mark_fact", "memtrace_dry_run_listen")):
        os.write(2, b"memtrace: the job replaced LD_PRELOAD, which a dry run needs. Add to the variable instead.\n")
        os._exit(2)

    from . import result
    from .control import ending

    result.begin()
    os.register_at_fork(after_in_child=result.begin)
    if torch.version.cuda is None:
        ending.refuse("cpu_torch", str(torch.__version__))

    from . import job

    job.start()


def start() -> None:
    from . import adapters, imports

    # A child that is started with an environment of its own has no card, but is fenced in all the same.
    if "MEMTRACE_DRY_RUN_SCRATCH" in os.environ:
        adapters.start(adapters.FOR_THE_FENCE)
    if "MEMTRACE_DRY_RUN_PLAN" not in os.environ:
        return
    from . import plan
    from .adapters import variables
    from .survey import flags
    from .world import forking

    variables.restore()
    adapters.start(adapters.FOR_THE_CARD)
    if plan.current.proposes or plan.current.settings:
        flags.start()
    imports.after("torch", _torch_is_imported)
    forking.start()
    if "MEMTRACE_DRY_RUN_SERVE" in os.environ:
        from .control import server

        server.serve(int(os.environ.pop("MEMTRACE_DRY_RUN_SERVE")))
