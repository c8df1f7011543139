"""Storage of every ownership is one block of the right kind, alive for as long as the storage is."""

import os

import pytest

import libtorch
import raw_trace
from harness import PROGRAMS, trace, versions
from raw_trace import BORROWED, MAPPED, OWNED, SHARED_CREATED

pytestmark = pytest.mark.matrix


class Ownership:
    def __init__(self, run):
        self.run, self.process = run, raw_trace.only_process(run)

    def blocks(self, mark):
        return self.process.at(self.run.script, self.run.line(mark))

    def made(self, mark):
        return [(block.size, block.context.kind) for block in self.blocks(mark)]

    def alive(self, mark):
        """The sizes of the script's blocks that are alive at a marked moment."""
        (moment,) = self.blocks(mark)
        alive = [block for block in self.process.blocks if block.born < moment.born < block.died]
        return sorted(block.size for block in alive if (block.line_in(self.run.script) or 0) >= self.run.line("plain"))


@pytest.fixture(scope="module")
def storage(once):
    return Ownership(once("ownership", lambda folder: trace(folder, PROGRAMS / "ownership.py")))


def test_views_and_empty_tensors_allocate_nothing_but_keep_storage_alive(storage):
    assert storage.made("plain") == [(1001, OWNED)]
    assert storage.made("no storage") == []
    assert storage.alive("only views") == [1001]
    assert storage.alive("no views") == []


def test_copy_on_write_is_one_block_until_it_is_written(storage):
    if versions()["torch"] < (2, 3):
        pytest.skip("copy-on-write storage came with torch 2.3")
    assert storage.made("lazy clones") == []
    assert storage.made("original") == storage.made("copied") == [(2001, OWNED)]
    assert storage.alive("one lazy clone") == [2001, 2001]
    assert storage.alive("no lazy clone") == []


def test_resizing_replaces_the_block(storage):
    (small,), (grown,) = storage.blocks("small"), storage.blocks("grown")
    assert (small.size, grown.size) == (3001, 3002)
    assert grown.born < small.died < grown.died
    assert storage.alive("emptied") == []


def test_shared_memory_counts_as_tensor_storage(storage):
    assert storage.made("shared") == [(4001, SHARED_CREATED)]
    assert storage.alive("moved") == [4001]
    assert storage.alive("unshared") == []


def test_memory_shared_by_name_counts_too(storage):
    if not os.access(libtorch.torch_folder() / "bin" / "torch_shm_manager", os.X_OK):
        pytest.skip("this package of torch has no torch_shm_manager that can be run")
    # This strategy keeps its reference count in a 64-byte header.
    assert storage.made("shared by name") in ([(4002, SHARED_CREATED)], [(4002 + 64, SHARED_CREATED)])


@pytest.mark.parametrize(
    ("mark", "size"), [("from_numpy", 1_000_001), ("frombuffer", 1_000_002), ("from_dlpack", 1_000_003)]
)
def test_another_owners_memory_is_borrowed(storage, mark, size):
    assert storage.made(mark) == [(size, BORROWED)]
    assert size in storage.alive("all borrowed")


def test_a_mapped_checkpoint_is_one_mapped_file(storage):
    size = (storage.run.folder / "checkpoint.pt").stat().st_size
    # The small blocks are the archive's pickle and version.
    assert [made for made in storage.made("mmap") if made[0] > 1000] == [(size, MAPPED)]
    assert size in storage.alive("all borrowed")
    assert storage.alive("none borrowed") == []


def test_borrowed_storage_is_reported_apart(storage):
    cpu = storage.run.report()["devices"]["cpu"]
    assert cpu["borrowed_peak_bytes"] == 3_000_006 + (storage.run.folder / "checkpoint.pt").stat().st_size
    assert cpu["peak_bytes"] < 20_000


FILL = """
    import json
    import numpy as np
    import torch

    for size in 100, 100_000:
        torch.ones(size)  # leaves ones in memory that malloc hands out again
    floats = torch.float32, torch.float64, torch.float16, torch.bfloat16
    new = [torch.empty(size, dtype=dtype) for size in (100, 100_000) for dtype in floats]
    grown = torch.ones(10).resize_(1000)
    kept = grown[:10], torch.from_numpy(np.ones(10)), torch.ones(10).share_memory_()
    print(json.dumps({
        "zero": [bool((tensor == 0).all()) for tensor in [*new, grown[10:]]],
        "nan": [bool(tensor.isnan().all()) for tensor in [*new, grown[10:]]],
        "kept": [tensor.sum().item() for tensor in kept],
    }))
"""


@pytest.mark.parametrize("fill", ["zero", "nan"])
def test_fill_sets_new_storage_of_every_float_type_and_no_existing_data(tmp_path, fill):
    printed = trace(tmp_path, FILL, env={"MEMTRACE_FILL": fill}).printed
    assert printed[fill] == [True] * 9
    assert printed["kept"] == [10, 10, 10]
