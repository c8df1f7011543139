"""Puts every part of a dry run in place, once the job has imported a CUDA build of torch."""

from __future__ import annotations

import atexit
import random

import torch

from . import estimates, imports, plan, result, stand_in
from .adapters import torch_cuda, torch_save, variables
from .control import calls, course, data, ending, loops, replay, updates
from .remedies import expandable_segments, proposals
from .values import hollow, host_reads, host_use, made_up, operators, repeating, weights
from .world import cards, joining


def _hear(notice: stand_in.Notice, name: str, most_bytes: int) -> None:
    if notice == stand_in.Notice.READ:
        made_up.note_blind_read()
    elif notice == stand_in.Notice.LEFT_OUT:
        result.doubt("workspace", name, most_bytes=most_bytes if most_bytes >= 0 else None)
    elif notice == stand_in.Notice.UNSUPPORTED:
        ending.refuse("unsupported", name)
    elif notice == stand_in.Notice.ASKED:
        result.found[f"{name}_matters"] = True
    elif notice == stand_in.Notice.NO_ROOM:
        estimates.note_no_room(name)
    elif name == "cudnn_rnn":
        repeating.note_rnn()
    else:
        estimates.note(name)


def _ran_out(*details: int) -> None:
    if not estimates.may_recover():
        course.note_running_out()


def _cuda_starts() -> None:
    variables.check_and_restore()
    result.found["uses_card"] = True
    host_use.measure()
    result.save()
    if plan.current.expandable_segments:
        expandable_segments.apply()
    operators.start()
    estimates.watch_waiting_blocks()
    cards.share()
    ending.finish_in_a_worker()
    torch._C._cuda_attach_out_of_memory_observer(_ran_out)
    if plan.current.record:
        ending.before_leaving.append(replay.Recording().save)


def seed() -> None:
    """A job that sets no seed still shuffles its data alike in every dry run, and so gets the same answer."""
    random.seed(0)
    torch.default_generator.manual_seed(0)
    imports.after("numpy.random", lambda module: module.seed(0))


def start() -> None:
    stand_in.listen(_hear)
    seed()
    course.before_saving.append(host_use.measure)
    hollow.before_first += [operators.start, host_reads.start]
    for part in (torch_cuda, torch_save, weights, host_use, joining, updates, calls, data, loops, proposals):
        part.start()
    # Queued calls run in order, and those of the job may already make tensors.
    torch.cuda._queued_calls.insert(0, (_cuda_starts, []))
    atexit.register(operators.stop)
    atexit.register(ending.finish)
