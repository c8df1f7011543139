"""A failure that passes leaves a gap in the trace, and the trace goes on with exact totals."""

import os

import pytest

import libtorch
import namespaces
import raw_trace
from harness import MIB, PYTHON, trace, write_script

QUIET = {"MEMTRACE_QUIET": "1"}
CHURN = 40_000

# Each argument names an outage. Small blocks come and go during it, and a large one is made right after it.
OUTAGES = f"""
import contextlib, os, resource, sys
import torch

@contextlib.contextmanager
def limit(which, value):
    before = resource.getrlimit(which)
    resource.setrlimit(which, (value, before[1]))
    yield
    resource.setrlimit(which, before)

def descriptors():
    return limit(resource.RLIMIT_NOFILE, 3)

def file_size():
    return limit(resource.RLIMIT_FSIZE, 1000)

@contextlib.contextmanager
def folder():
    os.rename("memtrace-out", "away")
    yield
    os.rename("away", "memtrace-out")

@contextlib.contextmanager
def disk():
    with contextlib.suppress(OSError), open("disk/checkpoint", "wb", buffering=0) as file:
        while True:
            file.write(bytes(4096))
    yield
    os.remove("disk/checkpoint")

kept = []
for name in sys.argv[1:]:
    with globals()[name]():
        for _ in range({CHURN}):
            torch.empty(1)
        kept.append(torch.empty(1000, dtype=torch.uint8))  # during
    kept.append(torch.empty(len(kept) << 20, dtype=torch.uint8))  # after
"""


def assert_recovered(run, causes, outages):
    report = run.report()
    cpu = report["devices"]["cpu"]
    # The large blocks are of 1, 3, 5, ... MiB.
    during, after = outages * 1000, outages**2 * MIB
    assert (cpu["peak_bytes"], cpu["allocations"]) == (during + after, outages * (CHURN + 2))
    assert {entry["site"]["line"]: entry["bytes"] for entry in cpu["peak_sites"]} == {
        run.line("during"): during,
        run.line("after"): after,
    }
    assert report["complete"], report["problems"]
    process = raw_trace.only_process(run)
    written = len(run.rows(1, 2, 5))
    assert report["processes"][0]["dropped_events"] == process.events - written > 0
    for cause in causes:
        assert cause in run.stderr
        assert any(cause in problem for problem in report["problems"]), report["problems"]


@pytest.mark.matrix
def test_no_descriptors_a_file_size_limit_and_a_folder_that_comes_back(tmp_path):
    """The first outage also covers the first tensor."""
    run = trace(tmp_path, OUTAGES, "descriptors", "file_size", "folder", "descriptors", env=QUIET)
    assert_recovered(run, ["Too many open files", "file size limit", "deleted or moved"], outages=4)
    assert raw_trace.only_process(run).header["command"][-1] == "descriptors"


def test_a_disk_that_was_full(tmp_path):
    script = write_script(tmp_path, OUTAGES)
    then_copy = ["sh", "-c", '"$@" && cp -r disk/. memtrace-out', "sh", PYTHON, script, "disk", "disk"]
    run = trace(tmp_path, namespaces.on_disk(tmp_path / "disk", "size=4m", then_copy), env={"MEMTRACE_OUT": "disk"})
    run.script = script
    assert_recovered(run, ["No space left"], outages=2)


def test_a_folder_that_may_not_be_written_is_named_at_once_and_at_the_exit(tmp_path):
    (tmp_path / "memtrace-out").mkdir(mode=0o555)
    command = namespaces.as_user(1000, libtorch.churn()) if os.getuid() == 0 else libtorch.churn()
    first, _, last = trace(tmp_path, command).stderr.splitlines()
    assert all(words in first for words in ("memtrace-out", "Permission denied", "there will be no trace"))
    assert last == "memtrace: no trace was written: Permission denied"
