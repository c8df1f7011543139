"""Private pools, streams and sleeping engines, on the stand-in GPU."""

import pytest

from cuda_scripts import trace
from harness import MIB

OOM_ROW, FACT_ROW, PLACEMENT_ROW = 10, 27, 60


@pytest.fixture(scope="module")
def refusals(once):
    """Five OOMs on a card of 2 GiB, each with 1500 MiB free in the allocator that it cannot use."""
    source = """
        import gc
        snapshots = {}
        @contextlib.contextmanager
        def refused(name):
            try:
                yield
            except torch.cuda.OutOfMemoryError:
                snapshots[name] = [
                    [segment["address"], segment["stream"], *segment["segment_pool_id"]]
                    for segment in torch.cuda.memory_snapshot()
                ]

        def graph():
            graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(graph):  # captures
                scratch = [empty(300) for _ in range(5)]
                result = empty(2)  # result
                del scratch
            with refused("graph"):
                empty(600)

        def mempool():
            pool = torch.cuda.MemPool()  # makes the pool
            with torch.cuda.use_mem_pool(pool):
                empty(1500)
            with refused("mempool"):
                empty(600)

        def stream():
            with torch.cuda.stream(torch.cuda.Stream()):
                empty(1502)
                kept = empty(2)  # pins
            with refused("stream"):
                empty(600)

        def waiting():
            other = torch.cuda.Stream()
            with torch.cuda.graph(torch.cuda.CUDAGraph()):
                empty(1500).record_stream(other)
                with refused("waiting"):
                    empty(600)

        def capturing():
            graph = torch.cuda.CUDAGraph()
            with torch.cuda.stream(torch.cuda.Stream()):
                empty(1500)
                graph.capture_begin()
                with refused("capturing"):
                    empty(600)
                graph.capture_end()

        for way in graph, mempool, stream, waiting, capturing:
            way()
            gc.collect()
            torch.cuda.empty_cache()
        print(json.dumps(snapshots))
    """
    return once("cuda-refusals", lambda folder: trace(folder, source, memory="2GiB"))


def test_each_segments_pool_and_stream_are_those_of_the_snapshot(refusals):
    placements, segment_contexts, live, at_ooms = {}, set(), {}, []
    for kind, *fields in refusals.rows():
        if kind == 25 and fields[2] == 5:
            segment_contexts.add(fields[0])
        elif kind == PLACEMENT_ROW:
            placements[fields[0]] = fields[1:4]
        elif kind == 1 and fields[3] in segment_contexts:
            live[fields[1]] = [fields[4], *placements.get(fields[3], [0, 0, 0])]
        elif kind == 2:
            live.pop(fields[1], None)
        elif kind == OOM_ROW:
            at_ooms.append(sorted(live.values()))
    assert at_ooms == [sorted(segments) for segments in refusals.printed.values()]
    assert len(at_ooms) == 5


def test_stderr_names_the_pool_and_the_line_that_made_it(refusals):
    assert f"the CUDA graph captured at train.py:{refusals.line('captures')} holds 1.48 GiB" in refusals.stderr
    assert f"the MemPool made at train.py:{refusals.line('makes the pool')} holds 1.46 GiB" in refusals.stderr
    assert "expandable_segments" not in refusals.stderr


@pytest.fixture(scope="module")
def engine(once):
    """Sleeps and wakes as vLLM does, with weights of 400 MiB and a cache of 600, on a card with a context of 300."""
    source = """
        allocator = torch.cuda.memory.CUDAPluggableAllocator(EXTENSION, "engine_alloc", "engine_free")
        pool = torch.cuda.MemPool(allocator.allocator())
        with torch.cuda.use_mem_pool(pool):
            weights = empty(400)
            empty(600)
            cache = empty(500)
        assert extension.engine_sleep(0) == extension.engine_sleep(1) == 0
        training = empty(1200)
        with contextlib.suppress(torch.cuda.OutOfMemoryError):
            empty(600)
        del training
        torch.cuda.empty_cache()
        assert extension.engine_wake(0) == extension.engine_wake(1) == 0
        awake = empty(700)
        print(json.dumps(torch.cuda.memory_stats()))
        del weights, cache, pool
    """
    return once("cuda-engine", lambda folder: trace(folder, source, memory="2GiB", overhead="300MiB"))


def test_an_engine_that_sleeps_and_wakes_is_counted_once(engine):
    card = engine.report()["devices"]["cuda:0"]
    assert card["reserved_peak_bytes"] == engine.printed["reserved_bytes.all.peak"] == 2200 * MIB
    assert card["foreign_sites"] == []
    assert card["card_memory"]["unexplained_bytes"] == 300 * MIB
    assert "tensors 1.17 GiB, cached 0 B, other libraries 0 B, context and other processes 300 MiB" in engine.stderr


@pytest.fixture(scope="module")
def restored(once):
    source = """
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            empty(400)
            kept = empty(2)
        state = torch._C._cuda_getCheckpointState(0, graph.pool())
        ordinary = empty(390)
        before = torch.cuda.max_memory_allocated()
        torch._C._cuda_setCheckpointPoolState(0, state, [], [])  # restores
        print(json.dumps({"before": before, "after": torch.cuda.max_memory_allocated()}))
    """
    return once("cuda-restored", lambda folder: trace(folder, source))


def test_restoring_a_pool_raises_the_peak_as_it_does_pytorchs(restored):
    assert restored.report()["devices"]["cuda:0"]["peak_bytes"] == restored.printed["after"] >= 790 * MIB
    assert [FACT_ROW, "peak_outside_restores:0", restored.printed["before"]] in restored.rows(FACT_ROW)
