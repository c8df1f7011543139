"""C++ programs and extensions, compiled against the real headers."""

import pytest

import libtorch
import raw_trace
from harness import bare, execute, trace, versions

pytestmark = pytest.mark.matrix


def traced_job(folder, job):
    """The program checks the allocator's contract itself, so it must also pass without the shim."""
    command = [libtorch.build("c10_user"), job]
    bare(folder, command)
    return trace(folder, command)


def test_each_way_to_allocate_keeps_its_contract_and_counts_once(tmp_path):
    process = raw_trace.only_process(traced_job(tmp_path, "contract"))
    clone = [1000] * (versions()["torch"] >= (2, 3))
    assert [block.size for block in process.blocks] == [1001, 1002, 1003, 1004, 1005, *clone]
    assert process.totals.live == 0
    assert process.totals.peak == 1001 + 1005


def test_storages_that_share_a_refcounted_deleter_are_one_block(tmp_path):
    if versions()["torch"] < (2, 2):
        pytest.skip("the refcounted deleter came with torch 2.2")
    shared, after_first, after_second = raw_trace.only_process(traced_job(tmp_path, "refcounted")).blocks
    assert shared.size == 2001
    assert after_first.born < shared.died < after_second.born


def test_allocators_that_the_program_registers_keep_working_and_are_traced(tmp_path):
    process = raw_trace.only_process(traced_job(tmp_path, "later"))
    assert [block.size for block in process.blocks] == [3000, 3001, 3002, 3003, 3004]
    assert process.totals.live == 0
    assert process.totals.peak == 3000 + 3004


def test_eight_threads_without_python_balance_and_carry_their_own_stacks(tmp_path):
    run = traced_job(tmp_path, "threads")
    process, binary = raw_trace.only_process(run), libtorch.build("c10_user")
    assert process.header["python"] is None
    assert process.totals.live == 0
    assert len({block.thread for block in process.blocks}) == 8
    for index in range(8):
        blocks = process.sized(4000 + index)
        assert len(blocks) == 500
        assert len({block.thread for block in blocks}) == 1
        for stack in {block.context.native for block in blocks}:
            addresses = [hex(frame.address) for frame in stack if frame.module == str(binary)]
            assert f"ThreadBody<{index}>" in execute(["addr2line", "-Cfe", binary, *addresses]).stdout
    assert "ThreadBody<" in run.text("--stacks")


@pytest.fixture(scope="module")
def extension_run(once):
    source = """
        import ctypes, json, sys
        import torch

        extension = ctypes.CDLL(sys.argv[1])
        caught = extension.ThrowThreeWays()  # throws
        deleted = extension.WrapBlobs()
        print(json.dumps({"caught": caught, "deleted": deleted}))
    """
    return once("extension", lambda f: trace(f, source, libtorch.extension("extension", "-ltorch_cpu")))


def test_exceptions_of_an_extension_pass_and_tracing_goes_on(extension_run):
    assert extension_run.printed["caught"] == 3
    blocks = raw_trace.only_process(extension_run).at(extension_run.script, extension_run.line("throws"))
    assert [block.size for block in blocks] == [6001, 6002, 6003]
    assert raw_trace.peak(blocks) == 6003


def test_from_blob_is_borrowed_with_or_without_a_deleter(extension_run):
    assert extension_run.printed["deleted"] == 1
    process = raw_trace.only_process(extension_run)
    (after,) = process.sized(7003)
    for size in 7001, 7002:
        (block,) = process.sized(size)
        assert block.context.kind == raw_trace.BORROWED
        assert block.died < after.born
