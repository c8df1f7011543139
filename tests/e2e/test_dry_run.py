"""`memtrace run --dry-run`: values, doubts, stopping, ranks, and how the outputs say that a run was dry."""

import importlib.util
import json
import pickle

import pytest

import dry_runs
import fake_gpu
import harness
from dry_runs import PROGRAMS
from harness import MIB

# 16 MiB of weights. Each step accumulates four batches.
TRAINING = """
    import sys, torch
    model = torch.nn.Linear(2048, 2048, bias=False, device="cuda")
    optimizer = torch.optim.Adam(model.parameters())
    kept = []
    for batch in range(1, 10**6):
        rows = 64 * (1 + batch // 4 % 3) if "varying" in sys.argv else 64
        loss = model(torch.ones(rows, 2048, device="cuda")).sum()
        loss.backward()
        if batch % 4 == 0:
            optimizer.step()  # step
            optimizer.zero_grad()
            print(batch, loss.item())
            if "growing" in sys.argv:
                kept.append(torch.empty(1 << 20, dtype=torch.uint8, device="cuda"))
    model.eval()  # evaluation
"""


@pytest.fixture
def training(once):
    return once("dry_training", lambda folder: dry_runs.aloud(folder, TRAINING, card="H100"))


def test_integers_and_masks_are_those_of_a_real_run(tmp_path):
    run = dry_runs.run(tmp_path, PROGRAMS / "values.py", "cuda")
    assert run.printed == harness.bare(tmp_path, PROGRAMS / "values.py", "cpu").printed
    assert dry_runs.doubts(run) == set()
    # The shadow of the mask alone would be 64 MiB.
    assert dry_runs.peak(run, "cpu") < 4096


def test_blocks_and_a_refused_request_have_the_operators_of_a_real_run(tmp_path):
    source = """
        import contextlib, torch
        weight = torch.randn(512, 512, device="cuda", requires_grad=True)
        product = weight @ weight
        kept = torch.relu(product), torch.nn.functional.gelu(product), product + 1, product.half()
        with contextlib.suppress(torch.OutOfMemoryError):
            torch.outer(weight.flatten(), weight.flatten())
    """
    for run in fake_gpu.trace(tmp_path / "real", source), dry_runs.run(tmp_path / "dry", source):
        (oom,) = run.report()["ooms"]
        made = sorted(t["operator"] for site in oom["live"]["sites"] for t in site["tensors"] if t["shape"])
        assert made == [f"aten::{name}" for name in ("_to_copy", "add", "gelu", "mm", "randn", "relu")]
        assert oom["tensor"]["operator"] == "aten::mul"


def test_a_job_that_ends_right_after_backward_does_not_abort(tmp_path):
    program = harness.PROGRAMS / "late_autograd_thread.py"
    run = fake_gpu.bare(tmp_path, program, env={"TORCH_AUTOGRAD_SHUTDOWN_WAIT_LIMIT": "0"})
    if not run.stdout:
        pytest.skip("this torch gives its autograd thread no Python object")
    assert (run.stdout, run.stderr) == ("late\n", "")


def test_a_made_up_value_is_a_doubt_where_it_can_steer_and_only_there(tmp_path):
    run = dry_runs.run(tmp_path, PROGRAMS / "steering.py")
    expected = {("value", line) for line in harness.marked_lines(run.script, "steers")}
    assert dry_runs.doubts(run) == expected | {("size", run.line("sizes"))}
    assert not any(b"hunter2" in path.read_bytes() for path in run.files())


def test_libraries_run_and_supplying_values_changes_no_allocation(tmp_path):
    run = dry_runs.run(tmp_path, PROGRAMS / "features.py", flags=["--steps", "all"])
    assert run.printed == fake_gpu.bare(tmp_path, PROGRAMS / "features.py").printed
    assert {kind for kind, _ in dry_runs.doubts(run)} == {"cudnn", "cudnn_rnn"}


@pytest.mark.slow
def test_a_mixture_of_experts_needs_what_its_real_routing_needs(tmp_path):
    dry = dry_runs.run(tmp_path / "dry", PROGRAMS / "experts.py", "cuda", env={"CUBLAS_WORKSPACE_CONFIG": ":0:0"})
    real = harness.trace(tmp_path / "real", PROGRAMS / "experts.py", "cpu")
    assert dry_runs.peak(dry) == pytest.approx(dry_runs.peak(real, "cpu"), rel=0.05)
    assert [kind for kind, _ in dry_runs.doubts(dry)] == ["size"]


def test_it_stops_once_the_optimizer_has_settled_and_says_what_it_did_not_reach(training):
    report = training.report()
    dry = report["dry_run"]
    assert (dry["card"], dry["stopped"], dry["steps"], dry["doubts"]) == ("h100", "settled", 4, [])
    assert f"the evaluation at train.py:{training.line('evaluation')}" in dry["message"]
    assert report["complete"] and report["problems"] == []
    # Weights, gradient, two moments and Adam's temporary.
    assert report["devices"]["cuda:0"]["peak_bytes"] >= 5 * 16 * MIB
    assert training.stdout.splitlines()[2].startswith("12 0.")


@pytest.mark.parametrize("way", ["growing", pytest.param("varying", marks=pytest.mark.slow)])
def test_memory_that_does_not_settle_is_a_doubt(tmp_path, way):
    run = dry_runs.run(tmp_path, TRAINING, way)
    assert dry_runs.doubts(run) == {(way, run.line("step"))}
    assert run.report()["dry_run"]["steps"] > 20


@pytest.mark.slow
def test_steps_overrides_the_stop(tmp_path):
    assert dry_runs.run(tmp_path, TRAINING, flags=["--steps", 7]).report()["dry_run"]["steps"] == 7


def test_every_output_names_the_card(training, tmp_path):
    assert "dry run of h100" in training.stdout
    for words in (["report", "--html"], *(["export", "--format", name, "-o"] for name in ("perfetto", "folded"))):
        harness.memtrace(*words, tmp_path / "output", training.out)
        assert "dry run of h100" in (tmp_path / "output").read_text()
    harness.memtrace("export", "--format", "snapshot", "-o", tmp_path / "output", training.out)
    assert pickle.loads((tmp_path / "output").read_bytes())["dry_run"] == "h100"
    assert "dry run of h100" in harness.memtrace("diff", training.out, training.out).stdout


def test_the_gate_holds_a_dry_run_to_a_baseline_of_the_same_card_only(training, case_run, tmp_path):
    baseline, saved, real = (
        tmp_path / "baseline.json",
        tmp_path / "report.json",
        case_run("tiny_metric_history", fixed=True),
    )
    assert real.report()["dry_run"] is None
    harness.memtrace("check", training.out, "--baseline", baseline, "--update")
    recorded = baseline.read_text()
    assert json.loads(recorded)["environment"]["dry_run"] == "h100"
    saved.write_text(json.dumps(training.report()))
    for run in (training.out, saved):
        assert "dry run of h100" in harness.memtrace("check", run, "--baseline", baseline).stdout

    for flags in ([], ["--update"]):
        refused = harness.memtrace("check", real.out, "--baseline", baseline, *flags, status=2)
        assert "of a dry run of h100, and this is a real run" in refused.stderr
    assert baseline.read_text() == recorded
    assert "compares a real run with a dry run of h100" in harness.memtrace("diff", real.out, training.out).stdout
    baseline.write_text(recorded.replace('"h100"', '"t4"'))
    harness.memtrace("check", training.out, "--baseline", baseline, status=2)


def test_an_unsupported_call_ends_the_job_with_its_name_and_line_and_no_figure(tmp_path):
    source = """
        import torch
        try:
            torch.fft.rfft(torch.ones(8, device="cuda"))  # call
        except Exception:
            print("went on")
    """
    run = dry_runs.aloud(tmp_path, source, status=2)
    assert f"does not support cufftCreate, which was called at train.py:{run.line('call')}" in run.stderr
    assert run.stdout == ""


def test_a_torch_without_cuda_is_told_what_to_install(tmp_path):
    harness.write_script(tmp_path, "cuda = None", "torch/version.py")
    harness.write_script(tmp_path, "from . import version; __version__ = '2.9.0+cpu'", "torch/__init__.py")
    stderr = dry_runs.run(tmp_path, "import torch", status=2).stderr
    assert "torch 2.9.0+cpu" in stderr and "pip install --force-reinstall torch" in stderr


def test_a_job_that_escapes_the_python_side_gets_no_figure(tmp_path):
    source = "import ctypes; ctypes.CDLL(None).cudaSetDevice(0)"
    assert "without -I" in dry_runs.run(tmp_path, [harness.PYTHON, "-I", "-c", source], status=2).stderr
    dry_runs.run(tmp_path, ["env", "PYTHONPATH=.", harness.PYTHON, "-c", "import memtrace_dry_run"])


@pytest.mark.parametrize(
    "way, nodes, state",
    [("fsdp", 8, 1 * MIB), pytest.param("ddp", 1, 64 * MIB, marks=pytest.mark.slow)],
)
def test_one_rank_stands_for_all(tmp_path, way, nodes, state):
    fake_gpu.require()
    script, ranks = PROGRAMS / "ranks.py", 8 * nodes
    torchrun = [harness.PYTHON, "-m", "torch.distributed.run", "--nproc-per-node", 8, "--nnodes", nodes]
    run = dry_runs.run(tmp_path, [*torchrun, script, way], card=f"{ranks}xh100")
    assert run.printed == {"count": 3 * ranks, "names": ["same"] * ranks, "host": 2 * ranks, "state": state}
    report = run.report()
    assert [process["rank"] for process in report["processes"] if process["rank"] is not None] == [0]
    assert report["complete"] and report["dry_run"]["ranks"] == ranks
    assert ("rank", harness.marked_lines(script, "differs")[0]) in dry_runs.doubts(run)


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["default", "reduce-overhead"])
def test_compilation_stays_on_and_leaves_the_users_caches_alone(tmp_path, mode):
    caches = {"TORCHINDUCTOR_CACHE_DIR": tmp_path / "inductor", "TRITON_CACHE_DIR": tmp_path / "triton"}
    run = dry_runs.run(tmp_path, PROGRAMS / "compiled.py", mode, env=caches)
    assert int(run.stdout.split()[-1]) > 0
    assert not any(folder.exists() for folder in caches.values())


@pytest.mark.slow
@pytest.mark.skipif(not importlib.util.find_spec("transformers"), reason="transformers is not installed")
def test_generate_runs_to_its_length_and_trainer_leaves_no_checkpoint(tmp_path):
    run = dry_runs.aloud(tmp_path, PROGRAMS / "trainer.py")
    assert run.stdout.splitlines()[:2] == ["generated 2 17"] * 2
    assert run.report()["dry_run"]["stopped"] == "settled"
    assert "checkpoints/checkpoint-3" in run.stderr
    assert [path.name for path in tmp_path.iterdir()] == ["memtrace-out"]


@pytest.mark.slow
def test_pytest_can_use_a_card(tmp_path):
    fake_gpu.require()
    suite = """
        import os, torch
        def test_tensor():
            torch.empty(int(os.environ["SIZE"]), dtype=torch.uint8, device="cuda")
            torch.save({}, "model.pt")
    """
    harness.write_script(tmp_path, suite, "test_suite.py")
    command = [harness.PYTHON, "-m", "pytest", "-p", "memtrace.pytest_plugin", "--memtrace-baseline=peaks.json"]

    def session(size, *flags, **options):
        env = {"SIZE": size, "PYTHONPATH": harness.ROOT / "python"}
        return harness.bare(tmp_path, [*command, *flags], env=env, **options).stdout

    assert "dry run of t4" in session(2 * MIB, "--memtrace-card=t4", "--memtrace-update", "--junitxml=tests.xml")
    baseline = json.loads((tmp_path / "peaks.json").read_text())
    assert baseline["regions"]["test_suite.py::test_tensor"]["cuda:0"]["peak_bytes"] == 2 * MIB
    assert (tmp_path / "tests.xml").exists() and not (tmp_path / "model.pt").exists()
    session(4 * MIB, "--memtrace-card=t4", status=1)
    assert "of a dry run of t4" in session(2 * MIB, "--memtrace-card=l4", status=2)
