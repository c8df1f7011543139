"""Each way of splitting a job over cards gets an answer through its own launcher. The sizes come from arithmetic."""

import json
from pathlib import Path

import pytest
import titan

import dry_runs
from harness import GIB, MIB

PROGRAMS = Path(__file__).with_name("programs")
# Of parallel.py and zero.py: its weights in float32, and with them its gradients and AdamW's two moments.
WEIGHTS = 256 * MIB
STATE = 4 * WEIGHTS


def fit(folder, command, card="8xh100", **options):
    run = dry_runs.fit_text(folder, command, card=card, flags=["--json", "--no-fixes"], status=None, **options)
    answer = json.loads(run.stdout)
    assert answer["verdict"] != "cannot_tell", answer["message"] + run.stderr
    return answer


def peaks(answer):
    return {rank: card["peak_bytes"] for card in answer["by_card"] for rank in card["ranks"]}


@pytest.mark.parametrize(
    "way, shards", [("ddp", 1), ("fsdp1", 8), ("fsdp2", 8), ("hsdp", 4), ("tp", 8), ("fsdp2+tp", 8)]
)
def test_each_card_holds_its_share_of_the_state(tmp_path, framework, way, shards):
    answer = fit(tmp_path, dry_runs.torchrun(8, PROGRAMS / "parallel.py", way, python=framework("training") / "python"))
    assert answer["reached"]["steps"] == 20 and sorted(peaks(answer)) == list(range(8))
    # DDP has a second copy of the gradients in its buckets, and FSDP gathers a block while it works on it.
    assert 0 <= answer["floor_bytes"] - STATE / shards <= (WEIGHTS if way == "ddp" else WEIGHTS / 8)


def test_the_fullest_stage_of_a_pipeline_is_the_answer(tmp_path, framework):
    python = framework("training") / "python"
    by_rank = peaks(fit(tmp_path, dry_runs.torchrun(8, PROGRAMS / "parallel.py", "pipeline", python=python)))
    # It has two of the eight blocks, and AdamW's step makes one more tensor of each weight's size.
    assert by_rank[5] == pytest.approx((STATE + WEIGHTS) / 4, rel=0.01)
    assert max(by_rank, key=by_rank.get) == 5


@pytest.mark.parametrize("stage", [1, 2, 3])
def test_deepspeed_shards_the_optimizer(tmp_path, framework, stage):
    command = [framework("training") / "deepspeed", "--num_gpus", 8, PROGRAMS / "zero.py", stage]
    answer = fit(tmp_path, command)
    assert (answer["verdict"], answer["reached"]["steps"]) == ("fits", 20)
    assert sorted(peaks(answer)) == list(range(8))
    # A float32 copy and two moments are sharded at every stage. The bfloat16 weights are at stage 3.
    assert answer["peak_bytes"] > 3 * WEIGHTS / 8 + WEIGHTS / 2 / (8 if stage == 3 else 1)


def test_accelerate_starts_its_ranks(tmp_path, framework):
    command = [framework("training") / "accelerate", "launch", "--num_processes", 8, PROGRAMS / "parallel.py", "ddp"]
    assert sorted(peaks(dry_runs.fit(tmp_path, command, card="8xh100"))) == list(range(8))


def test_megatron_with_tensor_and_pipeline_parallelism(tmp_path, framework):
    command = dry_runs.torchrun(4, PROGRAMS / "megatron_gpt.py", 2, 2, python=framework("training") / "python")
    answer = fit(tmp_path, command, "4xh100")
    # Each stage has two layers of 12 squares of the width, and an embedding or a head. Two ranks share all that.
    parameters = (2 * 12 * 2048**2 + 32768 * 2048) / 2
    assert answer["floor_bytes"] == pytest.approx(16 * parameters, rel=0.02)
    assert sorted(peaks(answer)) == list(range(4)) and answer["reached"]["steps"] == 9


@pytest.mark.parametrize("degrees", [{"TP": 2, "PP": 2}, {"CP": 2}], ids=["fsdp+tp+pp", "fsdp+cp"])
def test_torchtitan(tmp_path, framework, degrees):
    command = titan.command(tmp_path, framework("torchtitan") / "python", 8)
    # On an H100 its attention needs Flash Attention 3, which is not on PyPI.
    answer = fit(tmp_path, command, "8xa100-80gb", env={"RECIPE": "llama3_8b", **degrees})
    assert (answer["verdict"], answer["reached"]["end"]) == ("fits", True)
    # A stage keeps its gathered weights in bfloat16, and their gradients in float32, until its last microbatch.
    parameters = 8_030_261_248
    gathered = 6 * parameters / 4 if "PP" in degrees else 6 * 128256 * 4096
    assert 0.99 * 16 * parameters / 8 < answer["floor_bytes"] < 16 * parameters / 8 + gathered
    assert answer["peak_bytes"] < 80 * GIB
