"""`check` and `diff` on traces of real programs."""

import gzip
import json
import os
import shutil
import sys

import pytest
import yaml

import fake_gpu
from harness import (
    CACHE,
    CASES,
    MEMTRACE,
    MIB,
    PYTHON,
    ROOT,
    TRUTH,
    execute,
    marked_lines,
    memtrace,
    started,
    trace,
    write_script,
)

# The peak is 100 MiB: nothing else is allocated.
MODEL = """
import torch

def weights():
    return torch.empty(60 << 20, dtype=torch.uint8)

def step():
    activations = torch.empty(40 << 20, dtype=torch.uint8)
    return activations.numel()

kept = weights()
step()
"""
SHUFFLED = """
# Comments above,
# and the functions in another order.
import torch

def step():
    {extra}
    activations = torch.empty(40 << 20, dtype=torch.uint8)
    return activations.numel()

def weights():
    return torch.empty(60 << 20, dtype=torch.uint8)

kept = weights()
step()
"""
EXTRA = "mask = torch.empty(2 << 20, dtype=torch.uint8)  # extra"
TRAINING = """
import sys

import torch
from torch import nn

torch.manual_seed(0)
data = torch.utils.data.TensorDataset(torch.randn(256, 2048), torch.randint(10, (256,)))
model = nn.Sequential(nn.Linear(2048, 64), nn.ReLU(), nn.Linear(64, 10))
optimizer = torch.optim.AdamW(model.parameters())
for epoch in range(2):
    for inputs, targets in torch.utils.data.DataLoader(data, batch_size=16, shuffle=True, num_workers=int(sys.argv[1])):
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(inputs), targets).backward()
        optimizer.step()
"""
PHASES = """
import sys

import memtrace, torch

def scratch(mebibytes):
    torch.empty(mebibytes << 20, dtype=torch.uint8)  # logged

class Model(torch.nn.Linear):
    def forward(self, inputs):
        outputs = super().forward(inputs)
        scratch(8)
        return outputs

class Optimizer(torch.optim.Optimizer):
    def step(self):
        scratch(int(sys.argv[1]))

model = Model(4, 4)
optimizer = Optimizer(model.parameters(), {})
for _ in range(5):
    model(torch.ones(4)).sum().backward()
    optimizer.step()
    with memtrace.region("log"):
        scratch(int(sys.argv[2]))
"""


def record(run, baseline, *flags):
    memtrace("check", run.out, "--baseline", baseline, "--update", *flags)
    return baseline


def verdict(run, baseline, *flags, status=0):
    return json.loads(memtrace("check", run, "--baseline", baseline, "--json", *flags, status=status).stdout)


@pytest.fixture(scope="module")
def original(once):
    return once("gate-original", lambda folder: trace(folder, MODEL))


@pytest.fixture(scope="module")
def regressed(once):
    return once("gate-regressed", lambda folder: trace(folder, SHUFFLED.format(extra=EXTRA)))


@pytest.fixture
def baseline(original, tmp_path):
    return record(original, tmp_path / "baseline.json")


def test_the_baseline_is_the_same_bytes_from_another_folder_and_checkout_with_shifted_lines(
    original, baseline, tmp_path
):
    script = write_script(tmp_path / "autre dépôt", SHUFFLED.format(extra=""))
    moved = trace(tmp_path, [PYTHON, "-m", "train"], env={"PYTHONPATH": script.parent})
    text = record(moved, tmp_path / "again.json").read_text()
    assert text == baseline.read_text()
    assert json.loads(text)["processes"]["main"]["cpu"]["peak_bytes"] == 100 * MIB
    assert json.dumps(json.loads(text)) == json.dumps(json.loads(text), sort_keys=True)
    assert verdict(moved.out, baseline, "--tolerance", "0")["changes"] == []


def test_one_extra_tensor_worth_two_percent_fails_and_is_named_though_every_line_shifted(regressed, baseline):
    (change,) = verdict(regressed.out, baseline, status=1)["changes"]
    assert (change["site"]["line"], change["old_bytes"], change["new_bytes"]) == (regressed.line("extra"), 0, 2 * MIB)
    actions = {"GITHUB_ACTIONS": "true", "GITHUB_WORKSPACE": regressed.folder.parent}
    text = memtrace("check", "--baseline", baseline, cwd=regressed.folder, env=actions, status=1).stdout
    assert f"train.py:{regressed.line('extra')}" in text and EXTRA in text
    assert f"::error file={regressed.folder.name}/train.py,line={regressed.line('extra')}," in text


def test_a_saved_report_gives_what_its_run_gives(original, regressed, baseline, tmp_path):
    for name, run in (("old.json", original), ("new.json", regressed)):
        (tmp_path / name).write_text(json.dumps(run.report()))
    expected = memtrace("diff", original.out, regressed.out, "--json").stdout
    assert json.loads(expected)["changes"][0]["new_bytes"] == 2 * MIB
    assert memtrace("diff", tmp_path / "old.json", tmp_path / "new.json", "--json").stdout == expected
    assert verdict(tmp_path / "new.json", baseline, status=1) == verdict(regressed.out, baseline, status=1)


def test_a_trace_file_is_judged_alike_with_keys_in_any_order_and_packed(regressed, baseline, tmp_path):
    (path,) = regressed.files()
    reordered = dict(reversed(json.loads(path.read_bytes()).items()))
    (tmp_path / "trace.json.gz").write_bytes(gzip.compress(json.dumps(reordered, indent=8).encode()))
    expected = verdict(regressed.out, baseline, status=1)
    assert verdict(path, baseline, status=1) == verdict(tmp_path / "trace.json.gz", baseline, status=1) == expected


def test_a_trace_cut_anywhere_is_never_passed(original, baseline, tmp_path):
    (path,) = original.files()
    text = path.read_bytes()
    end = len(text.rstrip().removesuffix(b"]}").rstrip())
    for size in [*range(0, end, end // 40), end - 1, end]:
        (tmp_path / "cut.json").write_bytes(text[:size])
        assert verdict(tmp_path / "cut.json", baseline, status=2)["reasons"], size


def test_a_folder_that_the_preload_left_empty_is_never_passed(baseline, tmp_path):
    (tmp_path / "memtrace-out").mkdir()
    assert "preload" in memtrace("check", "--baseline", baseline, cwd=tmp_path, status=2).stderr


def test_a_crash_is_status_2_and_an_oom_is_status_1(baseline, tmp_path):
    crashed = trace(tmp_path / "crash", MODEL + "raise SystemExit(3)", status=3)
    assert "status 3" in verdict(crashed.out, baseline, status=2)["reasons"][0]
    starved = trace(tmp_path / "oom", MODEL, env={"MEMTRACE_LIMIT": "80MiB"}, status=1)
    (oom,) = verdict(starved.out, baseline, status=1)["new_ooms"]
    assert oom["site"]["source"].startswith("activations =")


@pytest.mark.parametrize(
    "workers, runs", [(2, 2), pytest.param(0, 20, marks=pytest.mark.slow), pytest.param(2, 20, marks=pytest.mark.slow)]
)
def test_an_unchanged_program_passes_at_zero_tolerance_on_a_busy_machine(tmp_path, workers, runs):
    with started([sys.executable, "-c", "while True: pass"]):
        first = record(trace(tmp_path / "first", TRAINING, workers), tmp_path / "baseline.json")
        for index in range(runs):
            run = trace(tmp_path / str(index), TRAINING, workers)
            assert verdict(run.out, first, "--tolerance", "0")["changes"] == []
            assert record(run, tmp_path / f"{index}.json").read_text() == first.read_text()


@pytest.mark.parametrize("name", [name for name, truth in TRUTH.items() if truth["kind"] in ("leak", "peak")])
def test_each_known_problem_fails_against_its_fix_and_a_marked_line_comes_first(case_run, tmp_path, name):
    truth, marked = TRUTH[name], marked_lines(CASES / f"{name}.py")
    baseline = record(case_run(name, fixed=True), tmp_path / "baseline.json")
    result = verdict(case_run(name).out, baseline, status=1)
    if name == "kept_worker_batches":  # its growth is in received batches, which the gated peak leaves out
        assert [peak["verdict"] == "failed" for peak in result["peaks"]] == [False]
    else:
        assert result["changes"][0]["site"]["line"] in marked
        assert (result["peaks"][0]["verdict"] == "failed") == (truth["peak_bytes"] > 1.01 * truth["fixed_peak_bytes"])
    assert any(leak["site"]["line"] in marked for leak in result["new_leaks"]) == (truth["kind"] == "leak")
    difference = json.loads(memtrace("diff", case_run(name, fixed=True).out, case_run(name).out, "--json").stdout)
    assert difference["changes"][0]["site"]["line"] in marked


def test_a_peak_that_moves_to_the_optimizer_and_a_region_that_grows_are_reported(tmp_path):
    def run(name, *arguments):
        return trace(tmp_path / name, PHASES, *arguments, env={"PYTHONPATH": ROOT / "python"})

    baseline = record(run("before", 1, 1), tmp_path / "baseline.json")
    after = run("after", 64, 2)
    assert "from forward to optimizer" in memtrace("check", after.out, "--baseline", baseline, status=1).stdout
    (region,) = verdict(after.out, baseline, status=1)["regions"]
    assert (region["name"], region["old_bytes"], region["new_bytes"], region["passed"]) == ("log", MIB, 2 * MIB, False)
    assert [change["site"]["line"] for change in region["changes"]] == [after.line("logged")]


def test_reserved_cuda_memory_is_limited_to_the_byte(tmp_path):
    run = fake_gpu.trace(
        tmp_path,
        """
        import torch
        kept = [torch.empty(size, device="cuda") for size in (10, 1 << 20)]
        print([torch.cuda.max_memory_allocated(), torch.cuda.max_memory_reserved()])
        """,
    )
    for flag, size in zip(("--max-peak", "--max-reserved"), run.printed):
        memtrace("check", run.out, flag, f"cuda:0={size}")
        memtrace("check", run.out, flag, f"cuda:0={size - 1}", status=1)


def test_the_github_actions_example_passes_actionlint():
    actionlint = shutil.which("actionlint", path=CACHE / "actionlint" / "bin") or shutil.which("actionlint")
    if not actionlint:
        pytest.skip("actionlint is not installed: scripts/setup --test gets it with micromamba, mamba or conda")
    execute([actionlint, ROOT / "examples" / "github-actions.yml"])


def test_the_steps_of_the_github_actions_example_fail_a_regression(baseline, tmp_path):
    workflow = yaml.safe_load((ROOT / "examples" / "github-actions.yml").read_text())
    steps = {step.get("name"): step for step in workflow["jobs"]["memory"]["steps"]}
    write_script(tmp_path, SHUFFLED.format(extra=EXTRA), workflow["env"]["PROGRAM"])
    baseline.rename(tmp_path / workflow["env"]["BASELINE"])
    path = os.pathsep.join([str(MEMTRACE.parent), os.path.dirname(PYTHON), os.environ["PATH"]])
    runner = {
        "PATH": path,
        "GITHUB_ACTIONS": "true",
        "GITHUB_WORKSPACE": tmp_path,
        "GITHUB_STEP_SUMMARY": tmp_path / "summary",
    }
    for name, status in (("Trace", 0), ("Check", 1)):
        env = {**runner, **workflow["env"], **steps[name].get("env", {})}
        result = execute(["bash", "-e", "-c", steps[name]["run"]], cwd=tmp_path, env=env, status=status)
    assert "::error file=train.py,line=6," in result.stdout
    assert EXTRA in (tmp_path / "summary").read_text()
