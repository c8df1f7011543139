"""Runs programs on the stand-in GPU of dryrun/, as harness.py runs them on the CPU."""

import functools
from pathlib import Path

import pytest

import harness

WRAPPER = harness.ROOT / "scripts" / "with-fake-gpu"
LIBRARIES = harness.BUILD / "dryrun"
FOLDER = harness.BUILD / "tests" / "fake_cuda"  # the tests' own extension


@functools.cache
def _torch_cuda_major():
    probe = (
        "import importlib.util as u, runpy;"
        "print(runpy.run_path(u.find_spec('torch').submodule_search_locations[0] + '/version.py')['cuda'])"
    )
    return harness.execute([harness.PYTHON, "-c", probe]).stdout.strip().split(".")[0]


def require(torch=True):
    """Skips the test where the stand-in is not built, or cannot carry this torch."""
    if not (LIBRARIES / "libcudart-fake.so").exists():
        pytest.skip("the stand-in GPU is not built: it needs the CUDA headers")
    if torch and _torch_cuda_major() not in ("12", "13"):
        pytest.skip("the stand-in GPU needs a CUDA 12 or 13 build of torch")


def _on_stand_in(runner, folder, program, *arguments, memory="16GiB", count=1, overhead=0, env=None, **options):
    require(torch=not isinstance(program, list))
    script = None
    if not isinstance(program, list):
        script = harness.write_script(folder, program) if isinstance(program, str) else Path(program)
        program = [harness.PYTHON, script]
    command = [WRAPPER, "--memory", memory, "--count", count, "--overhead", overhead, *program]
    clean = dict.fromkeys(["CUDA_VISIBLE_DEVICES", "PYTORCH_ALLOC_CONF", "PYTORCH_CUDA_ALLOC_CONF"])
    run = runner(folder, command, *arguments, env={**clean, **(env or {})}, **options)
    run.script = script
    return run


# As harness.bare and harness.trace, with the options `memory` (of each card), `count` and `overhead` besides.
bare = functools.partial(_on_stand_in, harness.bare)
trace = functools.partial(_on_stand_in, harness.trace)
