"""PyTorch's CUDA build on the stand-in GPU. scripts/gpu-check holds the comparisons that also run on real cards."""

import json

import pytest

import fake_gpu
import harness
from harness import GIB, MIB

PRELUDE = f"""
import contextlib, ctypes, json, os, torch
MIB = 1 << 20
EXTENSION = {str(fake_gpu.FOLDER / "libextension.so")!r}
extension = ctypes.CDLL(EXTENSION)
for function in (extension.runtime_malloc, extension.driver_malloc):
    function.restype = ctypes.c_void_p
def empty(mib, device="cuda"):
    return torch.empty(mib * MIB, dtype=torch.uint8, device=device)
"""


def trace(folder, source, **options):
    """The helper `empty` comes from a module that reports leave out, so that sites are the caller's lines."""
    harness.write_script(folder, PRELUDE, "site-packages/prelude.py")
    script = harness.write_script(folder, source)
    script.write_text("from prelude import *\n" + script.read_text())
    options["env"] = {"PYTHONPATH": folder / "site-packages", **options.get("env", {})}
    return fake_gpu.trace(folder, script, **options)


def by_line(sites, key="bytes"):
    return {usage["site"]["line"]: usage[key] for usage in sites}


def gpu_check(folder, *names, **options):
    fake_gpu.require()
    command = [harness.PYTHON, harness.ROOT / "scripts" / "gpu-check", "--build", harness.BUILD, *names]
    lines = fake_gpu.bare(folder, command, count=2, **options).stdout.splitlines()[1:]
    return [tuple(line.split(":")[0].split()) for line in lines]


def test_training_equals_memory_stats_and_snapshots(tmp_path):
    names = ["mlp-1-expandable", "mlp-2", "transformer-1", "transformer-2-expandable"]
    assert gpu_check(tmp_path, *names) == [("ok", name) for name in names]


def test_full_and_fragmented_cards_are_told_apart_and_graphs_and_the_profiler_work(tmp_path):
    names = ["full", "fragmented", "graph", "profiler"]
    assert gpu_check(tmp_path, *names) == [("ok", name) for name in names]


@pytest.mark.slow
def test_every_check_for_hardware_passes_but_cudnn(tmp_path):
    assert [name for outcome, name in gpu_check(tmp_path) if outcome != "ok"] == ["cudnn"]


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


def test_backward_blocks_carry_the_line_of_the_backward_call(mixed):
    assert by_line(mixed.report()["devices"]["cuda:0"]["peak_sites"])[mixed.line("backward")] >= 256 * 256 * 4


def test_pinned_memory_is_reported_apart(mixed):
    cpu = mixed.report()["devices"]["cpu"]
    assert by_line(cpu["pinned_sites"]) == {mixed.line("pinned"): 8 * MIB}
    assert cpu["peak_bytes"] < MIB


def test_a_card_is_named_by_own_ordinal_and_known_by_uuid(mixed):
    assert {tuple(row[1:]) for row in mixed.rows(26)} == {(0, "GPU-" + mixed.printed["uuid"], "Stand-in GPU", 16 * GIB)}
    assert mixed.printed["uuid"].endswith("01")


def test_a_retry_that_succeeds_is_no_oom_and_a_cap_is_no_full_card(tmp_path):
    source = """
        empty(600)
        kept = empty(700)
        assert torch.cuda.memory_stats()["num_alloc_retries"] == 1
        assert not extension.runtime_malloc(900 * MIB)
        ctypes.CDLL(None).cudaGetLastError()
        del kept
        torch.cuda.set_per_process_memory_fraction(0.25)
        torch.cuda.empty_cache()
        with contextlib.suppress(torch.cuda.OutOfMemoryError):
            empty(400)  # capped
    """
    run = trace(tmp_path, source, memory="1GiB")
    report = run.report()
    assert [(oom["verdict"], oom["site"]["line"]) for oom in report["ooms"]] == [("capped", run.line("capped"))]
    assert "this process is capped" in run.stderr
    assert ["was refused device memory" in problem for problem in report["problems"]] == [True]


@pytest.mark.parametrize(
    ("way", "words", "blamed"),
    [("full", "the card is full", "scores.append("), ("fragmented", "fragmented, not full", "samples.append(")],
)
def test_the_example_is_explained_on_stderr_and_in_the_report(tmp_path, way, words, blamed):
    script = harness.ROOT / "examples" / "gpu_oom.py"
    (line,) = [number for number, text in enumerate(script.read_text().splitlines(), 1) if blamed in text]
    run = fake_gpu.trace(tmp_path, script, way, memory="2GiB", status=1)
    ours = "\n".join(text for text in run.stderr.splitlines() if text.startswith("memtrace:"))
    assert words in ours
    assert f"gpu_oom.py:{line}" in ours
    (oom,) = run.report()["ooms"]
    assert oom["verdict"] == way
    assert f"gpu_oom.py:{line}" in oom["advice"]
    assert oom["advice"] in " ".join(run.text().split())
    assert ("expandable_segments:True" in oom["advice"]) == (way == "fragmented")


def test_pages_of_expandable_segments_can_be_pinned_too(tmp_path):
    source = """
        large, small = [], []
        for _ in range(20):
            large.append(empty(38))
            small.append(empty(2))  # pins
        large.clear()
        with contextlib.suppress(torch.cuda.OutOfMemoryError):
            empty(700)
        print(json.dumps([len(torch.cuda.memory_snapshot()), torch.cuda.memory_reserved()]))
    """
    run = trace(tmp_path, source, memory="1GiB", env={"PYTORCH_CUDA_ALLOC_CONF": "expandable_segments:True"})
    (oom,) = run.report()["ooms"]
    assert oom["verdict"] == "fragmented"
    assert [oom["segments"]["count"], oom["segments"]["reserved_bytes"]] == run.printed
    assert by_line(oom["segments"]["pinning_sites"], "pinned_free_bytes") == {
        run.line("pins"): run.printed[1] - 40 * MIB
    }
    assert "expandable_segments:True" not in oom["advice"]


PLUG = "torch.cuda.memory.change_current_allocator(torch.cuda.memory.CUDAPluggableAllocator(EXTENSION, %r, %r))"


@pytest.mark.parametrize(
    ("setup", "env", "reserved", "problem"),
    [
        ("", {"PYTORCH_CUDA_ALLOC_CONF": "backend:cudaMallocAsync"}, 32 * MIB, "cudaMallocAsync"),
        ("", {"PYTORCH_NO_CUDA_MEMORY_CACHING": "1"}, 0, "cache is switched off"),
        (PLUG % ("direct_alloc", "direct_free"), {}, 8 * MIB, "pluggable"),
        (PLUG % ("pool_alloc", "pool_free"), {}, 64 * MIB, "pluggable"),
    ],
    ids=["async", "uncached", "pluggable", "pluggable-pool"],
)
def test_other_allocators_are_traced_and_say_what_they_hide(tmp_path, setup, env, reserved, problem):
    source = f"""
        {setup}
        first = empty(3)  # first
        second = empty(5)  # second
        del first, second
        empty(7)
        with contextlib.suppress(RuntimeError):
            empty(2000)  # asks
    """
    run = trace(tmp_path, source, memory="1GiB", env=env)
    report = run.report()
    card = report["devices"]["cuda:0"]
    assert by_line(card["peak_sites"]) == {run.line("first"): 3 * MIB, run.line("second"): 5 * MIB}
    assert (card["allocations"], card["reserved_peak_bytes"], card["foreign_sites"]) == (3, reserved, [])
    assert card["card_memory"]["unexplained_bytes"] == 0
    assert [(oom["requested_bytes"], oom["site"]["line"]) for oom in report["ooms"]] == [(2000 * MIB, run.line("asks"))]
    assert [problem in sentence for sentence in report["problems"]] == [True]


def test_a_mempool_takes_segments_and_the_cache_can_be_switched_off_midway(tmp_path):
    source = """
        allocator = torch.cuda.memory.CUDAPluggableAllocator(EXTENSION, "direct_alloc", "direct_free")
        pool = torch.cuda.MemPool(allocator.allocator())
        with torch.cuda.use_mem_pool(pool):
            pooled = empty(3)  # pooled
        cached = empty(30)  # cached
        print(torch.cuda.max_memory_reserved())
        torch.cuda.caching_allocator_enable(False)
        uncached = torch.empty(1000, dtype=torch.uint8, device="cuda")  # uncached
        del uncached
        torch.cuda.caching_allocator_enable(True)
        del pooled, pool
    """
    run = trace(tmp_path, source)
    card = run.report()["devices"]["cuda:0"]
    expected = {run.line("pooled"): 3 * MIB, run.line("cached"): 30 * MIB, run.line("uncached"): 1000}
    assert by_line(card["peak_sites"]) == expected
    assert (card["reserved_peak_bytes"], card["foreign_sites"]) == (run.printed, [])


def test_cupti_is_given_to_a_profiler_and_the_gap_is_reported(tmp_path):
    source = """
        kept = empty(10)
        extension.driver_malloc(1 * MIB)  # before
        assert extension.profiler_subscribe() == 0
        extension.driver_malloc(2 * MIB)
        extension.runtime_malloc(4 * MIB)  # hooked
        print(ctypes.c_int.in_dll(extension, "profiler_callbacks").value)
    """
    run = trace(tmp_path, source)
    report = run.report()
    assert run.printed == 4, "the profiler sees two calls begin and end"
    assert by_line(report["devices"]["cuda:0"]["foreign_sites"]) == {
        run.line("before"): MIB,
        run.line("hooked"): 4 * MIB,
    }
    assert ["only until another tool" in problem for problem in report["problems"]] == [True]
    assert report["complete"]


@pytest.mark.parametrize(
    ("env", "words"),
    [
        ({"FAKE_GPU_CUPTI_TAKEN": "1"}, "left to another tool"),
        ({"CUDA_INJECTION64_PATH": "libToolsInjection64.so"}, "left to another tool"),
        ({"MEMTRACE_CUPTI": "0"}, "MEMTRACE_CUPTI is 0"),
    ],
    ids=["taken", "nsight", "off"],
)
def test_without_cupti_the_rest_is_exact_and_the_report_says_what_is_missing(tmp_path, env, words):
    report = trace(tmp_path, "kept = empty(10); extension.driver_malloc(2 * MIB); empty(12)", env=env).report()
    card = report["devices"]["cuda:0"]
    assert (card["peak_bytes"], card["card_memory"]["unexplained_bytes"]) == (22 * MIB, 2 * MIB)
    assert [words in problem for problem in report["problems"]] == [True]


def test_the_real_runtime_and_cupti_without_a_driver_answer_as_they_do_untraced(tmp_path):
    fake_gpu.require()
    source = """
        import ctypes, json, torch
        cuda, address = ctypes.CDLL(None), ctypes.c_void_p()
        statuses = [cuda.cudaSetDevice(0), cuda.cudaMalloc(ctypes.byref(address), 1024), cuda.cudaFree(None)]
        with torch.profiler.profile() as profile:
            torch.ones(1000) + 1
        print(json.dumps([statuses, "libcupti" in open("/proc/self/maps").read(), len(profile.events()) > 0]))
    """
    hidden = {"CUDA_VISIBLE_DEVICES": ""}
    run = harness.trace(tmp_path / "traced", source, env=hidden)
    assert run.printed == harness.bare(tmp_path / "bare", source, env=hidden).printed
    assert all(run.printed[0]) and run.printed[1:] == [True, True]
    report = run.report()
    assert (list(report["devices"]), report["problems"]) == (["cpu"], [])


def test_a_cuda_program_without_torch_works_and_leaves_nothing(tmp_path):
    fake_gpu.require(torch=False)
    source = (
        f"import ctypes; library = ctypes.CDLL({str(fake_gpu.FOLDER / 'libextension.so')!r});"
        "library.runtime_malloc.restype = ctypes.c_void_p;"
        "print(library.runtime_free(ctypes.c_void_p(library.runtime_malloc(4096))), library.profiler_subscribe())"
    )
    run = fake_gpu.trace(tmp_path, [harness.PYTHON, "-c", source])
    assert (run.stdout, run.stderr, run.out.exists()) == ("0 0\n", "", False)


def test_probing_for_cuda_where_there_is_none_gives_an_error_status(tmp_path):
    source = "import ctypes; c = ctypes.CDLL(None); print([c.cudaFree(None), c.cuptiFinalize()])"
    assert json.loads(harness.trace(tmp_path, source).stdout) == [100, 15]


def test_each_caller_reaches_the_runtime_version_that_it_was_linked_against(tmp_path):
    for version in (12, 13):
        runtime = f"libcudart.so.{version}"
        (tmp_path / "runtime.c").write_text(f"int cudaFree(void* address) {{ return {version}; }}")
        (tmp_path / "user.c").write_text("int cudaFree(void*); int call(void) { return cudaFree(0) + 100; }")
        compile_ = ["cc", "-shared", "-fPIC", "-o"]
        harness.execute([*compile_, runtime, "runtime.c", f"-Wl,-soname,{runtime}"], cwd=tmp_path)
        harness.execute([*compile_, f"user{version}.so", "user.c", f"./{runtime}", "-Wl,-rpath,$ORIGIN"], cwd=tmp_path)
    source = """
        import ctypes
        users = [ctypes.CDLL(f"./user{version}.so") for version in (12, 13)]
        print([user.call() for user in users * 2])
    """
    assert harness.trace(tmp_path, source).printed == [112, 113, 112, 113]
