"""PyTorch's CUDA build on the stand-in GPU. test_gpu_check.py runs the comparisons that are also meant for cards."""

import json

import pytest

import harness
from cuda_scripts import by_line, trace
from harness import GIB, MIB


@pytest.fixture(scope="module")
def mixed(once):
    source = """
        kept = empty(100)  # tensor
        empty(60)
        layer = torch.nn.Linear(256, 256).cuda()
        loss = layer(torch.ones(8, 256, device="cuda")).sum()  # forward
        loss.backward()  # backward
        extension.map_and_unmap(4 * MIB)
        extension.runtime_free(ctypes.c_void_p(extension.runtime_malloc(6 * MIB)))
        extension.driver_free(ctypes.c_void_p(extension.driver_malloc(6 * MIB)))
        extension.runtime_malloc(30 * MIB)  # runtime
        extension.driver_malloc(50 * MIB)  # driver
        pinned = torch.empty(8 * MIB, dtype=torch.uint8, pin_memory=True)  # pinned
        child = os.fork()
        if child == 0:
            os._exit(extension.runtime_free(None))
        last = empty(70)
        free, capacity = torch.cuda.mem_get_info()
        print(json.dumps({"used": capacity - free, "stats": torch.cuda.memory_stats(), "child": os.wait()[1],
                          "uuid": str(torch.cuda.get_device_properties(0).uuid),
                          "segments": [[block["size"] for block in segment["blocks"] if block["state"] == "inactive"]
                                       for segment in torch.cuda.memory_snapshot()]}))
        del last
        torch.cuda.empty_cache()
    """
    options = {"count": 2, "overhead": "300MiB", "env": {"CUDA_VISIBLE_DEVICES": "1"}}
    return once("cuda-mixed", lambda folder: trace(folder, source, **options))


def test_other_libraries_memory_is_counted_once_by_library_and_line(mixed):
    sites = mixed.report()["devices"]["cuda:0"]["foreign_sites"]
    assert {(usage["library"], usage["site"]["line"], usage["bytes"]) for usage in sites} == {
        ("libextension.so", mixed.line("driver"), 50 * MIB),
        ("libextension.so", mixed.line("runtime"), 30 * MIB),
        ("libcublas-fake.so", mixed.line("forward"), 4 * MIB),
        ("libcublas-fake.so", mixed.line("backward"), 4 * MIB),
    }
    (driver,) = [usage for usage in sites if usage["bytes"] == 50 * MIB]
    assert {"driver_malloc", "<module>"} <= {frame["function"] for frame in driver["stack"]["frames"]}
    assert mixed.report()["problems"] == []
    assert mixed.printed["child"] == 0


def test_the_drivers_figure_is_split_into_parts(mixed):
    stats = mixed.printed["stats"]
    assert mixed.report()["devices"]["cuda:0"]["card_memory"] == {
        "used_bytes": mixed.printed["used"],
        "tensor_bytes": stats["allocated_bytes.all.current"],
        "cached_bytes": stats["reserved_bytes.all.current"] - stats["allocated_bytes.all.current"],
        "foreign_bytes": 88 * MIB,
        "unexplained_bytes": 300 * MIB,
    }
    assert "88.0 MiB other libraries + 300 MiB unexplained" in " ".join(mixed.text().split())


def test_segments_at_the_peak_equal_the_snapshot_though_some_were_released_later(mixed):
    segments = mixed.report()["devices"]["cuda:0"]["peak_segments"]
    free = [size for segment in mixed.printed["segments"] for size in segment]
    assert (segments["count"], segments["free_bytes"], segments["largest_free_bytes"]) == (
        len(mixed.printed["segments"]),
        sum(free),
        max(free),
    )


def test_blocks_of_autograd_threads_carry_the_backward_call_and_the_forward_line(tmp_path):
    source = """
        import threading, torch.utils.checkpoint
        first = torch.nn.Parameter(torch.empty(10 * MIB // 4, device="cuda:0"))
        second = torch.nn.Parameter(torch.empty(12 * MIB // 4, device="cuda:1"))
        third = torch.nn.Parameter(torch.empty(14 * MIB // 4, device="cuda:1"))
        threads = set()
        for parameter in first, second:
            parameter.register_hook(lambda _: threads.add(threading.get_native_id()))
        def inner(x):
            return (x * 4).sum()  # recomputed
        def step():
            a = (first * 2).sum()  # first
            b = (second * 3).sum()  # second
            c = torch.utils.checkpoint.checkpoint(inner, third, use_reentrant=True)
            (a + (b + c).to("cuda:0")).backward()  # backward
        step()  # caller
        kept = [empty(100, "cuda:0"), empty(100, "cuda:1")]
        print(len(threads - {os.getpid()}))
    """
    run = trace(tmp_path, source, count=2)
    assert run.printed == 2, "each card has a thread of its own"
    devices = run.report("--stacks")["devices"]
    expected = {"cuda:0": {"first": 10}, "cuda:1": {"second": 12, "recomputed": 14}}
    for device, gradients in expected.items():
        (usage,) = [usage for usage in devices[device]["peak_sites"] if usage["site"]["line"] == run.line("backward")]
        origins = {origin["label"].split()[0]: origin["bytes"] for origin in usage["origins"]}
        assert origins == {f"train.py:{run.line(mark)}": mib * MIB for mark, mib in gradients.items()}
        assert devices[device]["categories"]["gradients"] == sum(gradients.values()) * MIB
        for stack in usage["stacks"]:
            own = {frame["line"] for frame in stack["frames"] if frame["own"]}
            assert own == {run.line("caller"), run.line("backward")}


def test_pinned_memory_is_reported_apart(mixed):
    cpu = mixed.report()["devices"]["cpu"]
    assert by_line(cpu["pinned_sites"]) == {mixed.line("pinned"): 8 * MIB}
    assert cpu["peak_bytes"] < MIB


def test_a_card_is_named_by_own_ordinal_and_known_by_uuid(mixed):
    assert {tuple(row[1:]) for row in mixed.rows(26)} == {(0, "GPU-" + mixed.printed["uuid"], "Stand-in GPU", 16 * GIB)}
    assert mixed.printed["uuid"].endswith("01")


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    """Traces a job that keeps `mib` MiB, on the card with that number."""

    def run(card, mib):
        source = """
            import sys
            kept = empty(int(sys.argv[1]))  # kept
            empty(12)
        """
        return trace(tmp_path_factory.mktemp("job"), source, mib, count=2, env={"CUDA_VISIBLE_DEVICES": card})

    return run


def test_check_and_diff_gate_a_card_by_own_ordinal_and_can_limit_reserved_bytes(job, tmp_path):
    old, moved, grown = job(0, 100), job(1, 100), job(1, 140)
    baseline = ["--baseline", tmp_path / "memory.json"]
    harness.memtrace("check", old.out, *baseline, "--update")
    harness.memtrace("check", moved.out, *baseline)
    assert json.loads(harness.memtrace("diff", old.out, moved.out, "--json").stdout)["changes"] == []
    for command, status in (["check", grown.out, *baseline], 1), (["diff", old.out, grown.out], 0):
        (change,) = json.loads(harness.memtrace(*command, "--json", status=status).stdout)["changes"]
        found = (change["device"], change["site"]["line"], change["old_bytes"], change["new_bytes"])
        assert found == ("cuda:0", old.line("kept"), 100 * MIB, 140 * MIB)
    harness.memtrace("check", old.out, "--max-reserved", "112MiB")
    harness.memtrace("check", old.out, "--max-reserved", 112 * MIB - 1, status=1)


def test_host_totals_add_up_the_processes_on_each_card(tmp_path):
    source = """
        import multiprocessing
        def hold(card, mib, barrier):
            os.environ["CUDA_VISIBLE_DEVICES"] = card
            kept = empty(mib)
            barrier.wait()
        context = multiprocessing.get_context("fork")
        barrier = context.Barrier(3)
        children = [context.Process(target=hold, args=(*job, barrier)) for job in [("0", 20), ("1", 30), ("1", 40)]]
        for child in children:
            child.start()
        for child in children:
            child.join()
            assert child.exitcode == 0
    """
    report = trace(tmp_path, source, count=2).report()
    cards = [card for name, card in report["devices"].items() if name != "cpu"]
    assert sorted((card["peak_bytes"], card["reserved_peak_bytes"]) for card in cards) == [
        (20 * MIB, 20 * MIB),
        (70 * MIB, 70 * MIB),
    ]
    own = [
        process["devices"]["cuda:0"]["peak_bytes"] for process in report["processes"] if "cuda:0" in process["devices"]
    ]
    assert sorted(own) == [20 * MIB, 30 * MIB, 40 * MIB]
