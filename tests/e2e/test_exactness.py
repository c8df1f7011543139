"""memtrace counts what torch.profiler counts, to the byte, and changes nothing that the program computes."""

import json

import pytest

import raw_trace
from harness import CASES, PROGRAMS, PYTHON, TRUTH, bare, execute, marked_lines, trace, versions

MODELS = ["mlp", "convolutional", "transformer", "recurrent"]
SCRIPT = PROGRAMS / "models.py"
EDGE = 12347


def spans(run):
    """For each model, what was allocated while it ran. torch.profiler counts mapped files too."""
    process = raw_trace.only_process(run)
    edges = [block.born for block in process.sized(EDGE)]
    counted = [block for block in process.blocks if block.context.kind in (*raw_trace.TENSORS, raw_trace.MAPPED)]
    found = [[block for block in counted if start < block.born < end] for start, end in zip(edges, edges[1:])]
    return {
        name: {"sizes": [block.size for block in blocks], "peak": raw_trace.peak(blocks)}
        for name, blocks in zip(run.printed, found)
    }


def assert_same_memory(ours, profiler):
    assert len(profiler["sizes"]) > 100
    assert ours["sizes"] == profiler["sizes"]
    assert ours["peak"] == profiler["peak"]


@pytest.fixture(scope="module")
def profiler(once):
    return once("models-bare", lambda folder: bare(folder, SCRIPT, *MODELS, "--profile")).printed


@pytest.fixture(scope="module")
def traced(once):
    return once("models", lambda folder: trace(folder, SCRIPT, *MODELS))


@pytest.mark.matrix
@pytest.mark.free_threaded
@pytest.mark.parametrize("model", MODELS)
def test_allocations_and_peak_equal_the_profilers(model, traced, profiler):
    assert_same_memory(spans(traced)[model], profiler[model])


@pytest.mark.matrix
@pytest.mark.free_threaded
@pytest.mark.parametrize("model", MODELS)
def test_losses_are_bit_identical(model, traced, profiler):
    assert traced.printed[model]["losses"] == profiler[model]["losses"]


@pytest.mark.matrix
@pytest.mark.free_threaded
def test_the_report_adds_up_the_same_blocks(traced):
    blocks, report = raw_trace.only_process(traced).tensors(), traced.report()
    cpu = report["devices"]["cpu"]
    assert report["complete"]
    assert cpu["allocations"] == len(blocks)
    assert cpu["allocated_bytes"] == sum(block.size for block in blocks)
    assert cpu["peak_bytes"] == raw_trace.peak(blocks) == sum(entry["bytes"] for entry in cpu["peak_sites"])


@pytest.mark.matrix
@pytest.mark.free_threaded
def test_a_profiler_started_and_stopped_beside_us_sees_the_same_and_nothing_counts_twice(tmp_path, profiler):
    run = trace(tmp_path, SCRIPT, *MODELS, "--profile")
    assert run.printed == profiler
    for model, ours in spans(run).items():
        assert_same_memory(ours, profiler[model])


@pytest.mark.matrix
@pytest.mark.free_threaded
def test_only_a_python_whose_stacks_cannot_be_read_gets_a_notice(traced):
    notices = [line for line in traced.stderr.splitlines() if "stacks are missing" in line]
    assert len(notices) == (0 if versions()["gil"] else 1)
    assert len(traced.report()["problems"]) == len(notices)


def test_distilgpt2_equals_the_profiler_with_identical_losses(tmp_path):
    download = "import huggingface_hub as h\nfor f in 'config.json', 'model.safetensors': h.hf_hub_download(%r, f)"
    fetched = execute([PYTHON, "-c", download % "distilbert/distilgpt2"], status=None)
    if fetched.returncode:
        pytest.skip(f"distilgpt2 cannot be downloaded: {fetched.stderr.splitlines()[-1]}")
    # torch.profiler would miss what the loader's threads allocate.
    env = {"HF_HUB_OFFLINE": "1", "HF_DEACTIVATE_ASYNC_LOAD": "1"}
    profiler = bare(tmp_path, SCRIPT, "distilgpt2", "--profile", env=env).printed["distilgpt2"]
    run = trace(tmp_path, SCRIPT, "distilgpt2", env=env)
    assert_same_memory(spans(run)["distilgpt2"], profiler)
    assert run.printed["distilgpt2"]["losses"] == profiler["losses"]


@pytest.fixture(scope="module")
def profiled_cases(once):
    scripts = [CASES / f"{name}.py" for name in TRUTH]
    return once("cases-bare", lambda folder: bare(folder, PROGRAMS / "profile_cases.py", *scripts)).folder


@pytest.mark.parametrize("name", TRUTH)
def test_each_case_equals_the_profiler(name, case_run, profiled_cases):
    profiler = json.loads((profiled_cases / f"{name}.json").read_text())
    run = case_run(name)
    (main,) = [process["devices"]["cpu"] for process in run.report()["processes"] if process["role"] == "main"]
    assert main["allocations"] == len(profiler["sizes"])
    assert main["allocated_bytes"] == sum(profiler["sizes"])
    assert main["peak_bytes"] == profiler["peak"]


@pytest.mark.parametrize(
    ("name", "held"), [("foreach_optimizer_peak", 70_963_404), ("no_activation_checkpoint", 50_331_648)]
)
def test_the_marked_line_holds_what_the_profiler_says_it_holds(name, held, case_run):
    run = case_run(name)
    top = run.report()["devices"]["cpu"]["peak_sites"][0]
    assert ([top["site"]["line"]], top["bytes"]) == (marked_lines(run.script), held)


def test_under_trainer_the_report_names_lines_of_the_model(tmp_path):
    source = """
        import torch
        from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainingArguments

        model = GPT2LMHeadModel(GPT2Config(vocab_size=256, n_positions=128, n_embd=64, n_layer=2, n_head=4))
        data = [{"input_ids": tokens, "labels": tokens} for tokens in torch.randint(256, (24, 128))]
        arguments = TrainingArguments("out", max_steps=3, report_to=[], save_strategy="no", use_cpu=True)
        Trainer(model, arguments, train_dataset=data).train()  # trains
    """
    run = trace(tmp_path, source, env={"HF_HUB_OFFLINE": "1"})
    sites = [entry["site"] for entry in run.report()["devices"]["cpu"]["peak_sites"][:12]]
    assert {site["line"] for site in sites} == {run.line("trains")}
    assert {site["via"]["file"].split("/")[0] for site in sites} <= {"transformers", "accelerate"}
    in_model = [site["via"] for site in sites if site["via"]["file"].endswith("modeling_gpt2.py")]
    assert in_model
    assert f"modeling_gpt2.py:{in_model[0]['line']}" in run.text("--top", "12")
