"""Every process that allocates a tensor gets its own trace in the run's folder, and others leave nothing."""

import shlex

import pytest

import libtorch
import raw_trace
from harness import MIB, PROGRAMS, PYTHON, trace, write_script


@pytest.fixture(scope="module")
def family(once):
    """Started through a shell script that ends in exec, as pyenv's shims do."""

    def make(folder):
        launcher = write_script(folder, f'#!/bin/sh\nexec {shlex.quote(PYTHON)} "$@"\n', "python")
        launcher.chmod(0o755)
        return trace(folder, [launcher, PROGRAMS / "family.py"])

    return once("family", make)


@pytest.fixture(scope="module")
def members(family):
    processes = raw_trace.processes(family)
    return {way: [process for process in processes if process.sized(size)] for way, size in family.printed.items()}


@pytest.mark.matrix
@pytest.mark.parametrize(
    ("way", "blocks"),
    [
        *((way, [1]) for way in ("os.fork", "fork", "spawn", "forkserver", "subprocess", "before exec", "after exec")),
        ("pool", [3]),
        ("loader", [1, 1, 1, 1]),
        ("persistent loader", [2, 2]),
    ],
)
def test_each_child_has_its_own_trace_and_is_not_charged_for_what_it_inherited(family, members, way, blocks):
    size = family.printed[way]
    assert [len(process.sized(size)) for process in members[way]] == blocks
    for process in members[way]:
        assert raw_trace.peak(process.tensors()) == size


@pytest.mark.matrix
def test_all_join_one_run_wherever_they_go_and_the_rest_leave_nothing(family, members):
    (run_folder,) = family.out.iterdir()
    assert len(list(run_folder.iterdir())) == sum(map(len, members.values())) == 15
    assert list((family.folder / "elsewhere").iterdir()) == []


@pytest.mark.matrix
def test_exec_keeps_the_pid_and_starts_another_trace(members):
    (before,), (after,) = members["before exec"], members["after exec"]
    assert before.pid == after.pid
    assert before.header["id"] != after.header["id"]


@pytest.mark.matrix
def test_the_report_lists_every_process_with_its_role(family, members):
    report = family.report()
    roles = {process["pid"]: process["role"] for process in report["processes"]}
    assert len(report["processes"]) == 15
    for way in "main", "subprocess":
        assert [roles[process.pid] for process in members[way]] == ["main"]
    for way in "pool", "loader", "persistent loader":
        assert {roles[process.pid] for process in members[way]} == {"worker"}
    assert report["complete"], report["problems"]


@pytest.mark.matrix
@pytest.mark.free_threaded
def test_the_hosts_peak_is_simultaneous_and_counts_shared_memory_once(tmp_path):
    report = trace(tmp_path, PROGRAMS / "overlap.py").report()
    own_peaks = sorted(process["devices"]["cpu"]["peak_bytes"] for process in report["processes"])
    assert own_peaks == [5 * MIB, (8 + 2) * MIB, (8 + 4) * MIB]
    assert report["devices"]["cpu"]["peak_bytes"] == (8 + 4 + 2) * MIB


def assert_forks_are_whole(run, count):
    # On a busy machine, the first child can allocate before its parent's threads do.
    parent, *children = sorted(raw_trace.processes(run), key=lambda process: process.header["forked"])
    assert [[block.size for block in child.blocks] for child in children] == [[5000 + i] for i in range(count)]
    assert {child.exit_status for child in [parent, *children]} == {0}
    assert parent.totals.live == 0
    assert 2 * parent.totals.allocations == parent.events
    assert len(run.report()["processes"]) == 1 + count


@pytest.mark.parametrize("count", [100, pytest.param(1000, marks=pytest.mark.slow)])
def test_forks_of_a_cpp_program_whose_threads_allocate_neither_hang_nor_corrupt(tmp_path, count):
    run = trace(tmp_path, [libtorch.build("c10_user"), "forks", count], env={"MEMTRACE_MAX_SIZE": "4MiB"})
    assert_forks_are_whole(run, count)


@pytest.mark.parametrize(
    "count",
    [
        pytest.param(10, marks=[pytest.mark.matrix, pytest.mark.free_threaded]),
        pytest.param(1000, marks=pytest.mark.slow),
    ],
)
def test_forks_of_a_python_whose_threads_allocate_neither_hang_nor_corrupt(tmp_path, count):
    source = """
        import os, sys, threading
        import torch

        def allocate():
            while not stop.is_set():
                torch.empty(16)

        torch.empty(16)
        stop = threading.Event()
        threads = [threading.Thread(target=allocate) for _ in range(3)]
        for thread in threads:
            thread.start()
        for index in range(int(sys.argv[1])):
            if (child := os.fork()) == 0:
                torch.empty(5000 + index, dtype=torch.uint8)
                os._exit(0)
            assert os.waitpid(child, 0)[1] == 0
        stop.set()
    """
    assert_forks_are_whole(trace(tmp_path, source, count, env={"MEMTRACE_MAX_SIZE": "4MiB"}), count)


def test_a_jupyter_kernel_is_traced_down_to_the_line_of_a_cell(tmp_path):
    source = """
        from jupyter_client import KernelManager

        manager = KernelManager(transport="ipc", ip="kernel")
        manager.start_kernel()
        client = manager.blocking_client()
        client.start_channels()
        client.wait_for_ready(timeout=600)
        for cell in "import torch", "def make():\\n    return torch.empty(1 << 20)\\n", "kept = make()":
            assert client.execute_interactive(cell)["content"]["status"] == "ok"
        manager.shutdown_kernel()
    """
    homes = dict.fromkeys(["IPYTHONDIR", "JUPYTER_DATA_DIR", "JUPYTER_RUNTIME_DIR"], tmp_path / "home")
    (kernel,) = trace(tmp_path, source, env=homes).report()["processes"]
    top = kernel["devices"]["cpu"]["peak_sites"][0]
    assert (top["bytes"], top["site"]["function"], top["site"]["line"]) == (4 * MIB, "make", 2)
    assert (top["site"]["file"], top["site"]["source"]) == ("In[2]", "return torch.empty(1 << 20)")
