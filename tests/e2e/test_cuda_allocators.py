"""Allocators other than the native caching one, on the stand-in GPU."""

import pytest

import harness
from cuda_scripts import by_line, trace
from harness import MIB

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
    if setup and any("traced at its own calls to CUDA" in sentence for sentence in report["problems"]):
        assert (2, 4) <= harness.versions()["torch"] < (2, 10), "only these releases free past the hook"
        assert (card["peak_bytes"], card["foreign_sites"]) == (reserved, [])
        return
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


def test_the_async_backends_search_for_cudnns_workspace_is_neither_a_tensor_nor_an_oom(tmp_path):
    """cuDNN does not run on the stand-in, so the function that it would call is found by its local symbol."""
    source = """
        import subprocess, sys
        kept = empty(100)
        mappings = [line.split() for line in open("/proc/self/maps") if line.endswith("/libc10_cuda.so\\n")]
        symbols = subprocess.check_output(["nm", mappings[0][-1]], text=True).split("\\n")
        found = [line for line in symbols if "CudaMallocAsyncAllocator9cacheInfo" in line and ".cold" not in line]
        if not found:
            sys.exit(print(0))
        address = int(mappings[0][0].split("-")[0], 16) + int(found[0].split()[0], 16)
        room = ctypes.c_size_t()
        ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int, ctypes.c_void_p)(address)(None, 0, ctypes.byref(room))
        empty(3)
        print(room.value)
    """
    run = trace(tmp_path, source, memory="1GiB", env={"PYTORCH_CUDA_ALLOC_CONF": "backend:cudaMallocAsync"})
    if run.printed == 0:
        pytest.skip("this libc10_cuda has no local symbols")
    report = run.report()
    assert run.printed > 400 * MIB
    assert (report["devices"]["cuda:0"]["peak_bytes"], report["ooms"]) == (103 * MIB, [])
