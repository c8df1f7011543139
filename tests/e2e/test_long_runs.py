"""Disk and memory stay bounded however long the job runs, and what matters stays exact."""

import pytest

import libtorch
import raw_trace
from harness import KIB, MIB, PROGRAMS, trace


@pytest.fixture(
    scope="module",
    params=[
        pytest.param((1_000_000, 1 * MIB, "off"), id="1M events", marks=pytest.mark.matrix),
        pytest.param((1_000_000, 1 * MIB, "on"), id="1M events, packed", marks=pytest.mark.matrix),
        pytest.param((100_000_000, 16 * MIB, "off"), id="100M events", marks=pytest.mark.slow),
    ],
)
def scale(request):
    return request.param


@pytest.fixture(scope="module")
def run(once, scale):
    events, cap, pack = scale
    job = PROGRAMS / "long_run.py", events, libtorch.extension("churner")
    env = {"MEMTRACE_MAX_SIZE": cap, "MEMTRACE_PACK": pack}
    return once(f"long-{events}-{pack}", lambda folder: trace(folder, *job, env=env))


def disk_use(run):
    return sum(path.stat().st_size for path in run.out.glob("*/*"))


def test_the_cap_holds_throughout(run, scale):
    assert scale[1] / 4 < max(*run.printed["disk"], disk_use(run)) <= scale[1]


def test_rss_is_flat(run):
    """The mapped window of the trace file comes and goes, so the halves' highest points are compared."""
    rss = run.printed["rss"]
    assert max(rss[60:]) - max(rss[21:60]) < 1 * MIB


def test_the_peak_its_sites_the_totals_and_the_oom_stay_exact(run):
    report, churned = run.report(), 100 * run.printed["per_round"]
    cpu = report["devices"]["cpu"]
    assert report["complete"], report["problems"]
    assert cpu["peak_bytes"] == 9 * MIB + 37 * 1000
    assert [(entry["site"]["line"], entry["bytes"], entry["count"]) for entry in cpu["peak_sites"]] == [
        (run.line("spike"), 7 * MIB, 1),
        (run.line("weights"), 2 * MIB, 1),
        (run.line("history"), 37 * 1000, 37),
    ]
    assert cpu["allocations"] == churned + 2 + 100 + 100
    assert cpu["allocated_bytes"] == 64 * churned + 9 * MIB + 100 * 1000 + sum(range(101))
    (oom,) = report["ooms"]
    assert (oom["site"]["line"], oom["live_bytes"]) == (run.line("fails"), 2 * MIB + 21 * 1000)


def test_old_detail_goes_unless_it_is_packed_and_the_newest_events_stay(run, scale):
    process = raw_trace.only_process(run)
    assert (process.gaps > 0) == (scale[2] == "off")
    assert [block.size for block in process.at(run.script, run.line("newest"))] == list(range(1, 101))


def test_the_hosts_peak_is_a_labelled_bound_once_detail_is_gone(tmp_path):
    source = """
        import ctypes, multiprocessing, os, sys
        import torch

        def work(mebibytes):
            churn(100_000)
            torch.empty(mebibytes << 20, dtype=torch.uint8)
            churn(100_000)
            both_are_here.wait()
            churn(100_000)

        churn, both_are_here = ctypes.CDLL(sys.argv[1]).Churn, multiprocessing.get_context("fork").Barrier(2)
        if (child := os.fork()) == 0:
            work(3)
            raise SystemExit
        work(5)
        os.waitpid(child, 0)
    """
    run = trace(
        tmp_path, source, libtorch.extension("churner"), env={"MEMTRACE_MAX_SIZE": "1MiB", "MEMTRACE_PACK": "off"}
    )
    report = run.report()
    assert sorted(process["devices"]["cpu"]["peak_bytes"] for process in report["processes"]) == [3 * MIB, 5 * MIB]
    cpu = report["devices"]["cpu"]
    assert (cpu["peak_bytes"], cpu["peak_exact"]) == (8 * MIB, False)
    assert "This is a bound, at most" in run.text()


@pytest.mark.matrix
def test_code_objects_without_end_do_not_grow_the_shim(tmp_path):
    source = """
        import json
        import psutil, torch

        code, held, rss = compile("torch.empty(16)", "<generated>", "exec"), [], []
        for _ in range(10):
            for index in range(20_000):
                held.append(code.replace(co_stacksize=5 + index % 50))
                exec(held[-1])
                del held[:-100]
            rss.append(psutil.Process().memory_info().rss)
        print(json.dumps(rss))
    """
    run = trace(tmp_path, source, env={"MEMTRACE_MAX_SIZE": "1MiB"})
    assert max(run.printed[5:]) - max(run.printed[:5]) < 512 * KIB
    assert run.report()["devices"]["cpu"]["allocations"] == 200_000


@pytest.mark.parametrize(("epochs", "blocks"), [(20, 3000), pytest.param(1000, 1, marks=pytest.mark.slow)])
def test_new_workers_every_epoch_do_not_fill_the_disk(tmp_path, epochs, blocks):
    source = """
        import sys
        import torch
        from torch.utils.data import DataLoader

        def collate(items):
            return sum(len(torch.empty(16)) for _ in range(int(sys.argv[2])))

        loader = DataLoader(range(2), num_workers=2, collate_fn=collate, multiprocessing_context="fork")
        kept = torch.empty(1 << 20)
        for _ in range(int(sys.argv[1])):
            assert len(list(loader)) == 2
    """
    run = trace(tmp_path, source, epochs, blocks, env={"MEMTRACE_MAX_SIZE": "1MiB"})
    assert disk_use(run) <= 1.25 * MIB
    assert "were removed" in run.text()
    report = run.report()
    assert report["complete"], report["problems"]
    assert report["devices"]["cpu"]["peak_bytes"] >= 4 * MIB
