"""The trace is there, and is read, however the process ends."""

import signal

import pytest

import libtorch
import namespaces
import raw_trace
from harness import KIB, MIB, PROGRAMS, PYTHON, SHIM, memtrace, report, started, trace, write_script

DOOMED = """
    import ctypes, os, resource, signal, sys
    import torch

    def last_words():
        return torch.empty(1 << 10, dtype=torch.uint8)  # last

    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    signal.signal(signal.SIGINT, signal.default_int_handler)
    torch.empty(9 << 20, dtype=torch.uint8)
    kept = torch.empty(5 << 20, dtype=torch.uint8)  # kept
    last = last_words()  # caller
    eval(sys.argv[1])
"""


@pytest.mark.parametrize(
    ("end", "status"),
    [
        pytest.param("os.kill(os.getpid(), signal.SIGKILL)", -signal.SIGKILL, id="SIGKILL", marks=pytest.mark.matrix),
        pytest.param("ctypes.string_at(8)", -signal.SIGSEGV, id="segfault"),
        pytest.param("os.abort()", -signal.SIGABRT, id="abort"),
        pytest.param("os._exit(9)", 9, id="os._exit"),
        pytest.param("signal.raise_signal(signal.SIGINT)", -signal.SIGINT, id="Ctrl-C"),
    ],
)
def test_after_a_sudden_end_the_report_shows_what_was_alive_and_the_last_stack(tmp_path, end, status):
    run = trace(tmp_path, DOOMED, end, status=status)
    result = run.report()
    assert (result["devices"]["cpu"]["allocations"], result["devices"]["cpu"]["peak_bytes"]) == (3, 9 * MIB)
    assert not result["complete"]
    assert result["processes"][0]["exit_status"] is None
    assert any("did not reach its exit" in problem for problem in result["problems"])
    text = run.text()
    assert "did not reach its exit" in text
    for mark in "kept", "last", "caller":
        assert f"train.py:{run.line(mark)}" in text, mark


def test_a_job_that_is_still_running_can_be_read_at_any_moment(tmp_path):
    source = """
        import torch

        kept = torch.empty(1 << 20, dtype=torch.uint8)
        torch.empty(16)
        print("running", flush=True)
        while True:
            torch.empty(16)
    """
    env = {"LD_PRELOAD": SHIM, "MEMTRACE_MAX_SIZE": "1MiB"}
    with started([PYTHON, write_script(tmp_path, source)], cwd=tmp_path, env=env) as job:
        assert job.stdout.readline() == "running\n"
        results = [report(tmp_path / "memtrace-out") for _ in range(15)]
        assert "running" in memtrace("report", cwd=tmp_path).stdout
    assert {(result["complete"], result["devices"]["cpu"]["peak_bytes"]) for result in results} == {(False, MIB + 64)}
    assert results[-1]["devices"]["cpu"]["allocations"] > results[0]["devices"]["cpu"]["allocations"]


@pytest.mark.parametrize("kills", [40, pytest.param(200, marks=pytest.mark.slow)])
def test_sigkills_at_random_moments_lose_no_finished_event(tmp_path, kills):
    # A small cap makes for short files, so that some kills come as the next one is opened.
    run = trace(tmp_path, PROGRAMS / "victims.py", kills, env={"MEMTRACE_MAX_SIZE": "1MiB"})
    traced = {process.pid: process for process in raw_trace.processes(run, killed=True)}
    reported = {process["pid"]: process for process in run.report()["processes"]}
    assert len(run.printed) == kills
    assert any("head" in process.files[-1] for process in traced.values())
    for pid, finished in run.printed.items():
        if finished:
            sizes = [block.size for block in traced[int(pid)].blocks]
            assert finished <= len(sizes) <= finished + 1
            assert sizes == [1 + index % 997 for index in range(len(sizes))]
            assert sum(block.died < traced[int(pid)].events for block in traced[int(pid)].blocks) >= finished - 1
            assert reported[int(pid)]["devices"]["cpu"]["allocations"] == len(sizes)
            assert reported[int(pid)]["exit_status"] is None


@pytest.mark.parametrize(
    ("file_system", "writer", "most_lost"), [("tmpfs", "mapped", 0), ("ramfs", "buffered", 96 * KIB)]
)
def test_what_a_kill_can_lose_depends_on_the_file_system(tmp_path, file_system, writer, most_lost):
    job = ["sh", "-c", '"$@"; cp -r disk/. memtrace-out', "sh", libtorch.build("c10_user"), "killed", 50_000]
    run = trace(tmp_path, namespaces.on_disk(tmp_path / "disk", "rw", job, file_system), env={"MEMTRACE_OUT": "disk"})
    process = raw_trace.only_process(run)
    assert (process.header["writer"], process.exit_status) == (writer, None)
    shortest_row = len(",[2,0,0]\n")
    assert 0 <= 2 * (1 + 50_000) - process.events <= most_lost / shortest_row
    assert run.report()["devices"]["cpu"]["allocations"] == len(process.blocks)
