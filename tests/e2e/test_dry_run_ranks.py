"""Dry runs of jobs with several ranks: what they exchange, which of them differ, and what each card needs."""

import shlex

import pytest

import dry_runs
import fake_gpu
import harness
from dry_runs import PROGRAMS
from harness import GIB, MIB

START = """
import os
import torch
import torch.distributed as dist
GIB = 1 << 28
dist.init_process_group("nccl")
rank = dist.get_rank()
"""
OWN_CARD = 'torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))\n'


def fit(folder, source, ranks, card="t4"):
    """The answer of `fit --json`, and the number of the script's line that ends in `# differs`."""
    script = harness.write_script(folder, START + source)
    answer = dry_runs.fit(folder, dry_runs.torchrun(ranks, script), card=f"{ranks}x{card}", status=None)
    return answer, next(iter(harness.marked_lines(script, "differs")), None)


def peaks(answer):
    return {rank: card["peak_bytes"] for card in answer["by_card"] for rank in card["ranks"]}


def fullest(answer):
    return max(answer["by_card"], key=lambda card: card["needs_bytes"])


@pytest.mark.parametrize(
    "way, ranks, state",
    [("fsdp", 64, 1 * MIB), pytest.param("ddp", 8, 64 * MIB, marks=pytest.mark.slow)],
)
def test_one_rank_stands_for_all_that_are_equal(tmp_path, way, ranks, state):
    run = dry_runs.run(tmp_path, dry_runs.torchrun(ranks, PROGRAMS / "ranks.py", way), card=f"{ranks}xh100")
    assert run.printed == {"count": 3 * ranks, "names": ["same"] * ranks, "host": 2 * ranks, "state": state}
    report = run.report()
    assert [process["rank"] for process in report["processes"] if process["rank"] is not None] == [0]
    assert report["complete"] and report["dry_run"]["ranks"] == ranks


@pytest.mark.slow
def test_a_module_that_torchrun_starts_sees_its_own_rank(tmp_path):
    harness.write_script(tmp_path, "import torch\n", "job/__init__.py")
    harness.write_script(
        tmp_path, START + OWN_CARD + 'held = torch.empty((1 + rank) * GIB, device="cuda")', "job/train.py"
    )
    assert peaks(dry_runs.fit(tmp_path, dry_runs.torchrun(2, "-m", "job.train"), card="2xt4")) == {0: GIB, 1: 2 * GIB}


def test_ranks_share_the_import_of_a_library_that_lists_variables_but_not_a_copy_of_the_users(tmp_path):
    library = """
        import os
        dict(os.environ), {**os.environ}, os.environ.copy(), [os.environ[name] for name in os.environ]
        IMPORTED_IN = os.getpid()
    """
    harness.write_script(tmp_path, library, "site-packages/library.py")
    harness.write_script(tmp_path, "import os\nVARIABLES = os.environ.copy()\n", "settings.py")
    source = """
        import json, os, library, torch, settings
        torch.distributed.init_process_group("nccl")
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
        held, seen = torch.empty(1, device="cuda"), [None, None]
        torch.distributed.all_gather_object(seen, [settings.VARIABLES["RANK"], library.IMPORTED_IN == os.getppid()])
        if torch.distributed.get_rank() == 0:
            print(json.dumps(seen))
    """
    command = dry_runs.torchrun(2, harness.write_script(tmp_path, source))
    run = dry_runs.run(tmp_path, command, card="2xt4", env={"PYTHONPATH": tmp_path / "site-packages"})
    assert run.printed == [["0", True], ["1", True]]


def test_ranks_exchange_the_values_that_real_ones_do(tmp_path):
    fake_gpu.require()
    dry_runs.assert_exchanges_are_real(tmp_path, harness.PYTHON)


def test_the_answer_is_for_the_fullest_card_and_names_the_line(tmp_path):
    source = """
if rank != 2:
    held = torch.empty(1 * GIB, device="cuda")
else:
    held = torch.empty(20 * GIB, device="cuda")  # differs
"""
    answer, line = fit(tmp_path, OWN_CARD + source, 4)
    assert answer["verdict"] == "does_not_fit" and "rank 2 runs out of memory" in answer["message"]
    assert peaks(answer) == {0: GIB, 1: GIB, 2: 20 * GIB, 3: GIB}
    assert (fullest(answer)["ranks"], fullest(answer)["site"]["line"]) == ([2], line)
    assert 20 * GIB < answer["needs_bytes"] < 22 * GIB


@pytest.mark.slow
def test_ranks_that_share_a_card_share_its_capacity(tmp_path):
    answer, line = fit(tmp_path, 'early = torch.empty(4 * GIB, device="cuda:0")  # differs\n' + OWN_CARD, 4)
    card = fullest(answer)
    assert answer["verdict"] == "does_not_fit"
    assert (card["ranks"], card["guests"], card["processes"]) == ([0], [1, 2, 3], 4)
    assert (card["peak_bytes"], card["site"]["line"]) == (16 * GIB, line)


LEAVES_A_FILE_OPEN = """
    import os, torch
    torch.empty(1, device="cuda")
    log = open(f"log{os.environ['RANK']}", "w")
    log.write("whole")
    def write(): ...  # The globals are now in a cycle.
"""


def test_a_later_command_reads_what_ranks_left_open(tmp_path):
    launch = shlex.join(map(str, dry_runs.torchrun(2, harness.write_script(tmp_path, LEAVES_A_FILE_OPEN))))
    assert dry_runs.run(tmp_path, ["sh", "-c", f"{launch} && cat log1"], card="2xh100").stdout == "whole"


@pytest.mark.slow
def test_a_file_that_ranks_left_open_is_kept_whole(tmp_path):
    command = dry_runs.torchrun(2, harness.write_script(tmp_path, LEAVES_A_FILE_OPEN))
    dry_runs.run(tmp_path, command, card="2xh100", flags=["--keep", "log1"])
    assert (tmp_path / "log1").read_text() == "whole"
