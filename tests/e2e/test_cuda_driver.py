"""What the driver does behind PyTorch's allocator, and what it forbids, on the stand-in GPU."""

import pytest

import harness
from cuda_scripts import by_line, trace
from harness import MIB

STRICT = {"FAKE_GPU_STRICT_CAPTURE": "1"}
CAPTURE = """
        def captured(work, **options):
            graph = torch.cuda.CUDAGraph()
            with torch.cuda.stream(torch.cuda.Stream()):
                graph.capture_begin(**options)
                try:
                    graph.result = work()
                finally:
                    graph.capture_end()
            return graph
"""


@pytest.fixture(scope="module")
def strict(once):
    """Captures on a driver that forbids every call that NVIDIA does not expressly allow then."""
    source = f"""{CAPTURE}
        import threading, time
        def on_another_thread(work):
            thread = threading.Thread(target=work)
            thread.start()
            thread.join()
        def allocate():
            empty(100)
            time.sleep(0.15)  # so that a sample of the card is due
            on_another_thread(lambda: empty(2))
            return empty(2)
        def spoils(work, **options):
            try:
                captured(work, **options).replay()
            except RuntimeError as error:
                assert "captured" in str(error), error
                ctypes.CDLL(None).cudaGetLastError()
                return True
            return False
        leaves_room_in_the_cache = empty(2)
        malloc = lambda: extension.runtime_malloc(MIB)
        host = extension.map_on_host(6 * MIB)
        assert extension.unmap(ctypes.c_void_p(host), 6 * MIB) == 0
        extension.map_on_host(8 * MIB)  # host
        elsewhere = lambda: on_another_thread(malloc)
        print(json.dumps({{
            "PyTorch's allocator": spoils(allocate),
            "cudaMalloc, relaxed": spoils(malloc, capture_error_mode="relaxed"),
            "cudaMalloc elsewhere, thread_local": spoils(elsewhere, capture_error_mode="thread_local"),
            "cudaMalloc": spoils(malloc),
            "cudaMalloc elsewhere": spoils(elsewhere),
            "cudaMemGetInfo": spoils(torch.cuda.mem_get_info),
            "synchronize, relaxed": spoils(torch.cuda.synchronize, capture_error_mode="relaxed"),
        }}))
    """
    env = {**STRICT, "FAKE_GPU_NAME": "NVIDIA A100-SXM4-40GB MIG 1g.5gb"}
    return once("cuda-strict", lambda folder: trace(folder, source, env=env))


def test_memtrace_spoils_no_capture_though_the_calls_that_it_makes_would(strict):
    spoiled = {name for name, spoils in strict.printed.items() if spoils}
    assert spoiled == {"cudaMalloc", "cudaMalloc elsewhere", "cudaMemGetInfo", "synchronize, relaxed"}


def test_memory_that_is_mapped_on_the_host_is_pinned_memory(strict):
    assert by_line(strict.report()["devices"]["cpu"]["pinned_sites"]) == {strict.line("host"): 8 * MIB}


def test_a_slice_of_a_card_has_the_uuid_that_nvidia_smi_gives_it(strict):
    assert {row[2] for row in strict.rows(26)} == {"MIG-fafafafa-fafa-fafa-fafa-fafafafafa00"}


def test_the_async_backend_counts_the_memory_of_graphs(tmp_path):
    source = f"""{CAPTURE}
        kept = empty(64)
        captured(lambda: empty(200)).replay()
        used = torch.cuda.get_device_properties(0).total_memory - torch.cuda.mem_get_info()[0]
        print(json.dumps([used, torch.cuda.max_memory_reserved()]))
    """
    run = trace(tmp_path, source, env={**STRICT, "PYTORCH_CUDA_ALLOC_CONF": "backend:cudaMallocAsync"})
    card = run.report()["devices"]["cuda:0"]
    used, reserved = run.printed
    assert card["reserved_peak_bytes"] == used >= 264 * MIB
    assert reserved == used or harness.versions()["torch"] < (2, 16), "older releases leave graphs out"
    assert (card["card_memory"]["used_bytes"], card["card_memory"]["unexplained_bytes"]) == (used, 0)


def test_the_drivers_own_growth_is_seen_though_no_segment_follows_it(tmp_path):
    """Without CUPTI, what an extension takes from the driver is as invisible as a kernel that the driver loads."""
    source = """
        import time
        def grown(mib, then):
            address = extension.driver_malloc(mib * MIB)
            then()
            extension.driver_free(ctypes.c_void_p(address))
        empty(100)
        grown(10, lambda: (time.sleep(0.15), empty(100)))
        grown(20, torch.cuda.mem_get_info)
        grown(30, torch.cuda.empty_cache)
        kept = empty(1)
        extension.driver_malloc(140 * MIB)
    """
    run = trace(tmp_path, source, env={"MEMTRACE_CUPTI": "0"})
    assert [row[3] // MIB for row in run.rows(18)] == [100, 110, 120, 130, 2, 142]
    parts = run.report()["devices"]["cuda:0"]["card_memory"]
    assert (parts["used_bytes"], parts["tensor_bytes"]) == (142 * MIB, 1 * MIB)
