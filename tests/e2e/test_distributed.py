"""Ranks and hosts. All traffic stays on the loopback interface."""

import shutil

import pytest

import libtorch
import namespaces
import raw_trace
from harness import MIB, PROGRAMS, PYTHON, marked_lines, report, trace

SCRIPT = PROGRAMS / "ranks.py"
LOOPBACK = {"GLOO_SOCKET_IFNAME": "lo"}
(EXTRA,) = marked_lines(SCRIPT, "extra")


def held_by_extra(process):
    return sum(entry["bytes"] for entry in process["devices"]["cpu"]["peak_sites"] if entry["site"]["line"] == EXTRA)


def test_mp_spawn_with_ddp_shows_each_rank_and_the_one_that_differs(tmp_path):
    run = trace(tmp_path, SCRIPT, "spawn", env=LOOPBACK)
    result = run.report()
    assert result["complete"], result["problems"]
    ranks = {process["rank"]: (process["role"], held_by_extra(process)) for process in result["processes"]}
    assert ranks == {0: ("main", 0), 1: ("main", 0), 2: ("main", 8 * MIB)}
    assert any("rank 2" in line.lower() and f"ranks.py:{EXTRA}" in line for line in run.text().splitlines())


def test_torchrun_with_a_restart_and_fsdp_is_one_run(tmp_path):
    rendezvous = [
        "--rdzv-backend=c10d",
        "--rdzv-endpoint=127.0.0.1:0",
        "--rdzv-conf=is_host=1",
        "--local-addr=127.0.0.1",
    ]
    torchrun = [PYTHON, "-m", "torch.distributed.run", "--nproc-per-node=2", "--max-restarts=1", *rendezvous]
    run = trace(tmp_path, [*torchrun, SCRIPT], env=LOOPBACK)
    assert len(list(run.out.iterdir())) == 1
    attempts = {(p.header["restart"], p.header["rank"]): p.pid for p in raw_trace.processes(run)}
    reported = {process["pid"]: process for process in run.report()["processes"]}
    outcomes = {key: (reported[pid]["exit_status"], held_by_extra(reported[pid])) for key, pid in attempts.items()}
    assert outcomes == {(0, 0): (None, 0), (0, 1): (3, 0), (1, 0): (0, 0), (1, 1): (0, 8 * MIB)}


@pytest.fixture
def two_hosts(tmp_path):
    """Each host's output folder. The first peaks at 4096 bytes and the second at 4160."""
    runs = []
    for rank in 0, 1:
        env = {"MEMTRACE_RUN": "job", "RANK": rank, "WORLD_SIZE": 2}
        runs.append(trace(tmp_path / f"disk{rank}", namespaces.on_host(f"node{rank}", libtorch.churn(rank)), env=env))
    return [run.out for run in runs]


def test_hosts_merge_whether_named_together_or_copied_together(tmp_path, two_hosts):
    for folder in two_hosts:
        shutil.copytree(folder, tmp_path / "together", dirs_exist_ok=True)
    for result in report(*two_hosts), report(tmp_path / "together"):
        assert [(process["host"], process["rank"]) for process in result["processes"]] == [("node0", 0), ("node1", 1)]
        assert result["devices"]["cpu"]["peak_bytes"] == 4096 + 64
        assert result["complete"], result["problems"]


def test_the_shards_of_fsdp2_are_parameters_of_their_layers(tmp_path):
    source = """
        import os, sys, torch
        import torch.distributed as dist
        from torch import nn
        from torch.distributed.fsdp import fully_shard

        child = os.fork()
        dist.init_process_group("gloo", init_method=f"file://{os.getcwd()}/store", rank=int(not child), world_size=2)
        mesh = dist.init_device_mesh("cpu", [2])
        model = nn.Sequential(*(nn.Linear(256, 256, bias=False) for _ in range(3)))
        for part in (*model, model):
            fully_shard(part, mesh=mesh)
        optimizer = torch.optim.AdamW(model.parameters())
        for _ in range(2):
            model(torch.randn(8, 256)).sum().backward()
            optimizer.step()
        torch.empty(1 << 26, dtype=torch.uint8)
        barrier = dist.barrier(async_op=True)  # Kept, or gloo's threads may abort Python as it shuts down.
        barrier.wait()
        dist.destroy_process_group()
        sys.exit(child and os.wait()[1])
    """
    shard = 128 * 256 * 4
    for process in trace(tmp_path, source, env=LOOPBACK).report()["processes"]:
        layers = {module["path"]: module["categories"] for module in process["devices"]["cpu"]["peak_modules"]}
        assert [(layers[path]["parameters"], layers[path]["optimizer"]) for path in "012"] == [
            (shard, 2 * shard + 4)
        ] * 3
        # Each of gloo's two threads may not yet have let go of the whole gradient that it reduced last.
        assert process["devices"]["cpu"]["categories"]["gradients"] in (3 * shard, 5 * shard, 7 * shard)
