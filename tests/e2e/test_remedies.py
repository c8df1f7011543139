"""The remedies of `memtrace fit` for plain loops. What is printed is pasted into the job, which must then agree."""

import functools
import json
import textwrap

import pytest

import by_hand
import dry_runs
import fake_gpu
import harness
from harness import GIB, MIB

COMMAND = [harness.PYTHON, "train.py"]

# Each job is large on a card. On the CPU it is tiny, and prints its weights after real training.
HEAD = """\
import json
import torch
from torch import nn
from torch.nn import functional as F
from torch.utils.data import DataLoader, TensorDataset

device = "cuda" if torch.cuda.is_available() else "cpu"
WIDTH, LENGTH, WORDS = (512, 2048, 8192) if device == "cuda" else (4, 6, 10)
torch.manual_seed(0)

class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.up, self.down = nn.Linear(WIDTH, 4 * WIDTH), nn.Linear(4 * WIDTH, WIDTH)
    def forward(self, x):
        return x + self.down(F.gelu(self.up(x)))

class Gpt(nn.Module):
    def __init__(self, layers=6):
        super().__init__()
        self.embedding, self.head = nn.Embedding(WORDS, WIDTH), nn.Linear(WIDTH, WORDS)
        self.blocks = nn.ModuleList(Block() for _ in range(layers))
    def forward(self, tokens):
        x = self.embedding(tokens)
        for block in self.blocks:
            x = block(x)
        return self.head(x)

"""
TAIL = "print(json.dumps([] if device == 'cuda' else torch.cat([p.flatten() for p in model.parameters()]).tolist()))\n"

GPT = """
    model = Gpt().to(device)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
    for step in range(3):
        tokens = torch.randint(WORDS, (8, LENGTH + 1)).to(device)
        logits = model(tokens[:, :-1])
        loss = F.cross_entropy(logits.flatten(0, 1), tokens[:, 1:].flatten())
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
"""
PARAMETERS = 2 * 8192 * 512 + 8192 + 6 * (2 * 512 * 2048 + 2048 + 512)


def job(folder, body, head=HEAD):
    fake_gpu.require()
    harness.write_script(folder / "job", head + textwrap.dedent(body) + TAIL)
    return folder / "job"


@functools.cache
def weights(folder):
    return json.loads(harness.execute(COMMAND, cwd=folder).stdout.splitlines()[-1])


def check_the_results_are_the_same(folder, alternative):
    changed, _, _ = by_hand.changed_copy(folder, COMMAND, alternative)
    assert not alternative["changes_results"]
    assert weights(changed) == pytest.approx(weights(folder), abs=1e-5), alternative["how"]


@pytest.fixture(scope="module")
def gpt(once):
    def ask(base):
        folder = job(base, GPT)
        return folder, by_hand.ask(folder, COMMAND, "a100-80gb:4GiB")

    return once("remedies-gpt", ask)


def test_those_that_keep_the_results_come_first_and_the_job_is_left_alone(gpt):
    folder, answer = gpt
    assert answer["verdict"] == "does_not_fit"
    assert answer["floor_bytes"] == pytest.approx(3 * 4 * PARAMETERS, rel=0.001)
    fitting = [(each["change"], each["changes_results"]) for each in answer["alternatives"] if each["fits"]]
    assert fitting == [("accumulation", False), ("activation_checkpointing", False), ("bfloat16", True)]
    assert (folder / "train.py").read_text() == HEAD + textwrap.dedent(GPT) + TAIL


def test_no_more_is_changed_than_it_takes(gpt):
    _, answer = gpt
    # A layer keeps two tensors of 8 x 2048 x 2048 floats beside its input.
    layers = -(-(answer["needs_bytes"] - answer["capacity_bytes"]) // (256 * MIB))
    assert 1 < layers < 6
    assert f"in model.blocks[:{layers}]:" in by_hand.alternative(answer, "activation_checkpointing")["how"]
    assert "tokens.split(4)" in by_hand.alternative(answer, "accumulation")["how"]


@pytest.mark.parametrize(
    "change",
    [
        "activation_checkpointing",
        *(
            pytest.param(each, marks=pytest.mark.slow)
            for each in ("accumulation", "chunked_loss", "bfloat16", "expandable_segments")
        ),
    ],
)
def test_a_change_made_by_hand_needs_the_same(gpt, change):
    folder, answer = gpt
    by_hand.check(folder, COMMAND, by_hand.alternative(answer, change))


LOOPS = {
    "zero_grad before backward": GPT,
    "loader with a short last batch": """
        def train(model, loader, criterion):
            optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
            scaler = torch.amp.GradScaler(device)
            for x, y in loader:
                x, y = x.to(device), y.to(device)
                loss = criterion(model(x).transpose(1, 2), y)
                scaler.scale(loss).backward()
                scaler.step(optimizer)
                scaler.update()
                optimizer.zero_grad()
        model = Gpt().to(device)
        data = torch.randint(WORDS, (21, LENGTH))
        train(model, DataLoader(TensorDataset(data, data), batch_size=8), nn.CrossEntropyLoss(label_smoothing=0.1))
    """,
    "dictionaries in a class": """
        class Runner:
            def __init__(self):
                self.net = Gpt().to(device)
                self.optimizer = torch.optim.SGD(self.net.parameters(), lr=0.1)
            def loss(self, batch):
                scores = self.net(batch["x"].to(device)).flatten(0, 1)
                return F.cross_entropy(scores, batch["y"].to(device).flatten(), reduction="mean")
            def step(self, batch):
                self.optimizer.zero_grad()
                self.loss(batch).backward()
                self.optimizer.step()
        runner = Runner()
        model = runner.net
        for batch in DataLoader([{"x": row, "y": row} for row in torch.randint(WORDS, (24, LENGTH))], 8):
            runner.step(batch)
    """,
    "one batch for all steps, and a sum": """
        model = Gpt().to(device)
        optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
        checkpoint = x = torch.randint(WORDS, (8, LENGTH)).to(device)
        for step in range(3):
            F.cross_entropy(model(x).flatten(0, 1), x.flatten(), reduction="sum").backward()
            optimizer.step()
            optimizer.zero_grad()
        assert checkpoint is x
    """,
    "the next batch is fetched before backward": """
        def get_batch():
            return torch.randint(WORDS, (2, 8, LENGTH)).to(device)
        model = Gpt().to(device)
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
        X, Y = get_batch()
        step = 0
        while step < 3:
            with torch.enable_grad():
                loss = F.cross_entropy(model(X).view(-1, WORDS), Y.view(-1), ignore_index=-1)
            X, Y = get_batch()
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            step += 1
    """,
}


@pytest.mark.slow
@pytest.mark.parametrize("loop", LOOPS)
def test_loops_of_other_shapes_are_edited_faithfully(tmp_path, loop):
    folder = job(tmp_path, LOOPS[loop])
    answer = by_hand.ask(folder, COMMAND, "a100-80gb:3.5GiB")
    for change in ("accumulation", "chunked_loss", "activation_checkpointing"):
        check_the_results_are_the_same(folder, by_hand.alternative(answer, change))


@pytest.mark.slow
@pytest.mark.parametrize(
    "old, new, words",
    [
        ("Gpt().to", "nn.Sequential(Gpt(), nn.BatchNorm1d(LENGTH)).to", "batch normalisation"),
        ("tokens[:, 1:].flatten()", "torch.where(tokens[:, 1:] > 99, tokens[:, 1:], -100).flatten()", "whole batch"),
        (
            "logits.flatten(0, 1), tokens[:, 1:].flatten()",
            "logits.mean(1) @ logits.mean(1).T, tokens[:, 0] * 0",
            "whole batch",
        ),
    ],
)
def test_accumulation_is_marked_where_samples_depend_on_each_other(tmp_path, old, new, words):
    answer = by_hand.ask(job(tmp_path, GPT.replace(old, new)), COMMAND, "a100-80gb:3GiB")
    accumulation = by_hand.alternative(answer, "accumulation")
    assert accumulation["changes_results"] and words in accumulation["effects"]


@pytest.mark.slow
def test_a_step_that_counts_as_it_goes_is_not_split(tmp_path):
    body = "    seen = 0" + GPT.replace(
        "        optimizer.zero_grad()", "        seen += 1\n        optimizer.zero_grad()"
    )
    answer = by_hand.ask(job(tmp_path, body), COMMAND, "a100-80gb:4GiB")
    changes = {each["change"] for each in answer["alternatives"]}
    assert "activation_checkpointing" in changes and "accumulation" not in changes


WIDE = """
    model = nn.Sequential(*(nn.Linear(8 * WIDTH, 8 * WIDTH) for _ in range(8))).to(device)
    optimizer = torch.optim.AdamW(model.parameters())
    for step in range(3):
        model(torch.randn(2, 8 * WIDTH).to(device)).square().mean().backward()
        optimizer.step()
        optimizer.zero_grad()
"""


@pytest.mark.slow
@pytest.mark.parametrize("optimizer, typed", [("AdamW", "fused=True"), ("Adadelta", "foreach=False")])
def test_a_peak_in_the_update_is_met_by_a_fused_optimizer(tmp_path, optimizer, typed):
    folder = job(tmp_path, WIDE.replace("AdamW", optimizer))
    first = by_hand.ask(folder, COMMAND, "a100-80gb:2.9GiB")["alternatives"][0]
    assert first["change"] == "fused_optimizer" and f"(model.parameters(), {typed})" in first["how"]
    by_hand.check(folder, COMMAND, first)
    check_the_results_are_the_same(folder, first)


@pytest.mark.slow
def test_remedies_are_combined_when_the_floor_is_too_high(tmp_path):
    folder = job(tmp_path, WIDE)
    answer = by_hand.ask(folder, COMMAND, "a100-80gb:1.7GiB")
    assert answer["floor_bytes"] == pytest.approx(2 * GIB, rel=0.01)
    both = by_hand.alternative(answer, "fused_optimizer+bfloat16")
    assert both["fits"] and both["changes_results"]
    by_hand.check(folder, COMMAND, both)


@pytest.mark.slow
def test_a_floor_that_is_too_high_for_one_card_is_sharded(tmp_path):
    folder = job(tmp_path, WIDE.replace("8 * WIDTH", "24 * WIDTH"))
    words = [harness.MEMTRACE, "fit", "--json", "--card", "a100-80gb:8GiB", "--", *COMMAND]
    run = harness.execute(words, cwd=folder, status=1)
    sharded = by_hand.alternative(json.loads(run.stdout), "sharding")
    # A quarter of its 18 GiB of state leaves no room to gather its layers of 576 MiB, beside NCCL and the context.
    assert sharded["card"] == "8xa100-80gb:8GiB" and "fully_shard(layer)" in sharded["how"]
    # One run with one rank finds it, and one with all confirms it. The smallest card comes from a replay.
    assert run.stderr.count("with sharding over 8 cards") == 2
    by_hand.check(folder, COMMAND, sharded)


EVALUATIONS = {
    "no_grad": """
        model.eval()
        total = 0
        for _ in range(8):
            total = total + model(torch.randint(WORDS, (4, LENGTH)).to(device)).mean()
    """,
    ".append(model(x.to(device)).cpu())": """
        kept = []
        with torch.no_grad():
            for x in DataLoader(torch.randint(WORDS, (80, LENGTH)), batch_size=4):
                kept.append(model(x.to(device)))
    """,
    "batch_size=16": """
        with torch.no_grad():
            for x in DataLoader(torch.randint(WORDS, (128, LENGTH)), batch_size=64):
                model(x.to(device)).mean().item()
    """,
}


@pytest.mark.slow
@pytest.mark.parametrize("typed", EVALUATIONS)
def test_a_peak_in_evaluation_is_met_there(tmp_path, typed):
    folder = job(tmp_path, textwrap.dedent(GPT.replace("(8, ", "(2, ")) + textwrap.dedent(EVALUATIONS[typed]))
    first = by_hand.ask(folder, COMMAND, "a100-80gb:2.6GiB")["alternatives"][0]
    assert (first["change"], first["fits"]) == ("evaluation", True) and typed in first["how"]
    by_hand.check(folder, COMMAND, first)


@pytest.mark.slow
def test_a_late_peak_is_not_missed_by_trials_that_stop_early(tmp_path):
    late = "        if step == 30:\n            torch.empty(2560 << 20, dtype=torch.uint8, device=device)\n"
    folder = job(tmp_path, GPT.replace("range(3)", "range(100)") + late)
    first = by_hand.ask(folder, COMMAND, "a100-80gb:4GiB")["alternatives"][0]
    assert first["needs_bytes"] > 3 * GIB
    by_hand.check(folder, COMMAND, first)


@pytest.mark.slow
@pytest.mark.parametrize("card, flags, status", [("a100-80gb", [], 0), ("a100-80gb:4GiB", ["--no-fixes"], 1)])
def test_nothing_is_said_of_remedies_with_room_to_spare_or_no_fixes(tmp_path, card, flags, status):
    run = dry_runs.fit_text(tmp_path, job(tmp_path, GPT) / "train.py", card=card, flags=flags, status=status)
    said = run.stdout + run.stderr
    assert not any(words in said for words in ("expandable", "accumulation", "was tried, and"))
