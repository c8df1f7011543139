"""Runs programs dry, as harness.py runs them for real."""

import json
from pathlib import Path

import fake_gpu
import harness

PROGRAMS = harness.PROGRAMS / "dry_run"
_CLEAN = dict.fromkeys(["PYTORCH_ALLOC_CONF", "PYTORCH_CUDA_ALLOC_CONF"])


def _launch(words, folder, program, *arguments, env=None, **options):
    fake_gpu.require(torch=not isinstance(program, list))
    script = None
    if not isinstance(program, list):
        script = harness.write_script(folder, program) if isinstance(program, str) else Path(program)
        program = [harness.PYTHON, script]
    run = harness.bare(
        folder, [harness.MEMTRACE, *words, "--", *program], *arguments, env={**_CLEAN, **(env or {})}, **options
    )
    run.script = script
    return run


def run(folder, program, *arguments, card="a100-80gb", flags=(), **options):
    """`memtrace run --dry-run`. The report is not printed, so the program's own output stands alone."""
    return _launch(["run", "--quiet", "--dry-run", card, *flags], folder, program, *arguments, **options)


def aloud(folder, program, *arguments, card="a100-80gb", **options):
    return _launch(["run", "--dry-run", card], folder, program, *arguments, **options)


def fit_text(folder, program, *arguments, card, flags=(), **options):
    return _launch(["fit", "--card", card, *flags], folder, program, *arguments, **options)


def fit(folder, program, *arguments, **options):
    return json.loads(fit_text(folder, program, *arguments, flags=["--json"], **options).stdout)


def doubts(run):
    """The kind and the line of each."""
    return {(doubt["kind"], doubt["site"]["line"]) for doubt in run.report()["dry_run"]["doubts"]}


def peak(run, device="cuda:0"):
    return run.report()["devices"][device]["peak_bytes"]
