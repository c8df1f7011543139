"""Steps, categories, leaks, growth outside tensors and advice, on the cases with measured answers and the examples."""

import pytest

import fake_gpu
import harness
from findings import child_files, child_report, growth, leaks
from harness import KIB, MIB, PROGRAMS, TRUTH, marked_lines

EXAMPLES = sorted((harness.ROOT / "examples" / "findings").glob("*.py"))


def of_kinds(*kinds):
    return [name for name, truth in TRUTH.items() if truth["kind"] in kinds]


@pytest.mark.parametrize("name", TRUTH)
def test_the_steps_of_a_case_are_counted(case_run, name):
    assert case_run(name).report()["steps"] == TRUTH[name]["steps"]


@pytest.mark.parametrize("name", of_kinds("leak"))
def test_a_leak_is_named_first_with_its_rate(case_run, name):
    report = case_run(name).report()
    assert {finding["kind"] for finding in growth(report)} == {"leak"}
    assert report["findings"] == leaks(report)
    assert {finding["site"]["line"] for finding in leaks(report)} <= set(TRUTH[name]["lines"])
    assert sum(finding["bytes_per_step"] for finding in leaks(report)) == pytest.approx(
        TRUTH[name]["bytes_per_step"], rel=0.001
    )


@pytest.mark.parametrize(
    ("name", "cause", "extended_at"),
    [
        ("running_stats_graph", "kept_graph", 23),
        ("eval_without_no_grad", "kept_graph", 22),
        ("kept_exception", "kept_graph", None),
        ("slice_pins_storage", None, None),
        ("tiny_metric_history", None, None),
        ("running_loss_graph", "heap", 26),
        ("worker_copy_on_write", "copied_pages", None),
    ],
)
def test_growth_has_its_cause_and_the_line_that_extends_a_graph(case_run, name, cause, extended_at):
    first = case_run(name).report()["findings"][0]
    assert first.get("cause") == cause
    assert first.get("extended_at", {}).get("line") == extended_at


@pytest.mark.parametrize("name", of_kinds("outside_tensors"))
def test_growth_outside_tensors_is_no_tensor_leak(case_run, name):
    (finding,) = growth(case_run(name).report())
    assert finding["kind"] == "outside_tensors"
    assert finding["bytes_per_step"] == pytest.approx(TRUTH[name]["bytes_per_step"], rel=0.3)


@pytest.mark.parametrize(
    ("name", "cause", "phases"),
    [
        ("foreach_optimizer_peak", "optimizer_temporaries", ["optimizer"]),
        ("no_activation_checkpoint", "activation_checkpointing", ["forward", "backward"]),
    ],
)
def test_advice_on_a_peak_foresees_what_the_fix_saves(case_run, name, cause, phases):
    report, truth = case_run(name).report(), TRUTH[name]
    (advice,) = report["findings"]
    assert (advice["kind"], advice["cause"], [advice["site"]["line"]]) == ("peak", cause, truth["lines"])
    assert advice["saving_bytes"] == pytest.approx(truth["peak_bytes"] - truth["fixed_peak_bytes"], rel=0.1)
    assert report["devices"]["cpu"]["peak_phase"] in phases


@pytest.mark.parametrize("name", of_kinds("healthy"))
def test_a_healthy_case_has_no_findings(case_run, name):
    assert case_run(name).report()["findings"] == []


@pytest.mark.parametrize("name", of_kinds("leak", "peak", "outside_tensors"))
def test_a_fixed_case_grows_only_by_its_wanted_results(case_run, name):
    run = case_run(name, fixed=True)
    report = run.report()
    found = growth(report)
    # With some heap layouts the small results do fragment the heap. Then glibc's count of free bytes must show it.
    kept = [finding for finding in found if finding.get("cause") == "kept_by_malloc"]
    if kept:
        free = [row[8] for row in run.rows(11) if row[8] >= 0]
        assert sorted(free)[len(free) * 3 // 4] - free[0] >= kept[0]["grown_bytes"] / 3
    wanted = TRUTH[name].get("fixed_bytes_per_step")
    assert [finding["bytes_per_step"] for finding in found if finding not in kept] == ([wanted] if wanted else [])
    assert report["steps"] == TRUTH[name]["steps"]


def test_optimizer_state_is_told_from_its_temporaries(case_run):
    weights = 24 * (384 * 384 + 384) * 4
    categories = case_run("foreach_optimizer_peak").report()["devices"]["cpu"]["categories"]
    assert (categories["parameters"], categories["gradients"]) == (weights, weights)
    assert categories["optimizer"] == pytest.approx(2 * weights, abs=KIB)
    assert categories["temporaries"] == pytest.approx(3 * weights, abs=KIB)
    assert categories["inputs"] == 8 * 384 * 4


def test_each_step_has_its_own_peak(case_run):
    report = case_run("length_sorted_batches").report()
    detail = report["processes"][0]["step_detail"]
    peaks = detail["peak_bytes"]["cpu"]
    assert detail["first_step"] == list(range(30))
    assert peaks[3:] == sorted(set(peaks[3:]))
    assert (peaks[-1], report["devices"]["cpu"]["peak_step"]) == (TRUTH["length_sorted_batches"]["peak_bytes"], 29)


def test_activations_are_grouped_by_module_and_by_operator(case_run):
    run, wide = case_run("no_activation_checkpoint"), 12 * 1024 * 512 * 4

    def groups(by):
        return {
            group["label"]: group["bytes"] for group in run.report("--group-by", by)["devices"]["cpu"]["peak_groups"]
        }

    assert groups("module")["Linear"] >= wide
    assert groups("operator")["aten::addmm"] >= wide
    assert groups("operator")["aten::silu"] == wide
    assert groups("origin").get("no_activation_checkpoint.py:34", 0) < KIB


def test_the_parts_of_resident_memory_add_up(case_run):
    memory = case_run("numpy_frames_kept").report()["processes"][0]["memory"]
    parts = ["tensor", "other_heap", "kept_by_malloc", "file", "shared", "rest"]
    assert sum(memory[f"{part}_bytes"] for part in parts) == memory["rss_bytes"]
    fixed = case_run("numpy_frames_kept", fixed=True).report()["processes"][0]["memory"]
    assert memory["other_heap_bytes"] - fixed["other_heap_bytes"] == pytest.approx(29 * 4 * MIB, rel=0.25)


def test_check_fails_on_a_leak_that_the_baseline_does_not_have(case_run, tmp_path):
    leaking, fixed = case_run("tiny_metric_history"), case_run("tiny_metric_history", fixed=True)
    baseline = ["--baseline", tmp_path / "baseline.json"]
    harness.memtrace("check", fixed.out, *baseline, "--update")
    assert "keeps 320 B more every step" in harness.memtrace("check", leaking.out, *baseline, status=1).stdout
    harness.memtrace("check", leaking.out, *baseline, "--update")
    harness.memtrace("check", leaking.out, *baseline)


LONG_RUN = """
    import collections, time
    import torch

    model = torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.Tanh(), torch.nn.Linear(8, 1))
    kept, window, recent, log = [], collections.deque(maxlen=700), [], []
    for step in range(12_000):
        if 2000 <= step < 6000:  # an uneven pace, so that time does not tell the step
            time.sleep(0.001)
        x = torch.randn(4, 8)
        window.append(x)
        if step % 2500 == 0:
            recent.clear()
        recent.append(x * 2)
        log.append(b"x" * 8000 + b"%d" % step)
        model(x).sum().backward()
        if step % 5 == 0:
            kept.append(torch.zeros(250))  # leaks
"""


@pytest.mark.parametrize("packs", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_a_leak_and_growth_outside_tensors_are_found_far_past_the_size_cap(tmp_path, packs):
    env = {"MEMTRACE_MAX_SIZE": "1MiB", "MEMTRACE_LIMIT": "10MiB", "MEMTRACE_PACK": packs}
    run = harness.trace(tmp_path, LONG_RUN, env=env)
    report = run.report()
    (process,) = report["processes"]
    assert process["dropped_events"] == 0 if packs else process["dropped_events"] > 0.8 * process["events"]
    assert (report["steps"], process["step_detail"]["partial"]) == (12_000, not packs)
    leak, outside = sorted(growth(report), key=lambda finding: finding["kind"])
    assert outside["bytes_per_step"] == pytest.approx(8000, rel=0.1)
    assert leak["site"]["line"] == run.line("leaks")
    assert leak["bytes_per_step"] == pytest.approx(200, rel=0.05)
    assert leak["steps_left"] == pytest.approx((10 * MIB - report["devices"]["cpu"]["peak_bytes"]) / 200, rel=0.05)


ON_A_CARD = """
    import torch

    first, second = torch.nn.Linear(64, 512, bias=False), torch.nn.Linear(512, 2048, bias=False)
    model = torch.nn.Sequential(first, second).cuda()
    optimizer = torch.optim.Adam(model.parameters(), foreach=False)
    spread = torch.ones(512, device="cuda")
    for step in range(20):
        x = torch.randn(1024, 64, device="cuda")
        hidden = first(x)  # leaks
        spread = spread + hidden.var(0)  # extends
        output = second(hidden)
        loss = output.tanh().sum()  # tanh
        optimizer.zero_grad(set_to_none=False)
        loss.backward()  # backward
        optimizer.step()
"""


def test_a_card_has_steps_categories_forward_origins_and_leaks(tmp_path):
    run = fake_gpu.trace(tmp_path, ON_A_CARD)
    report, weights = run.report(), 4 * 512 * (64 + 2048)
    card = report["devices"]["cuda:0"]
    assert (report["steps"], card["peak_step"], card["peak_phase"]) == (20, 19, "backward")
    assert [card["categories"][name] for name in ("parameters", "gradients", "optimizer")] == [
        weights,
        weights,
        2 * weights,
    ]
    (backward,) = [usage for usage in card["peak_sites"] if usage["site"]["line"] == run.line("backward")]
    assert f"train.py:{run.line('tanh')}" in [origin["label"] for origin in backward["origins"]]
    (leak,) = growth(report)
    assert (leak["device"], leak["bytes_per_step"]) == ("cuda:0", 2 * MIB)
    assert (leak["site"]["line"], leak["extended_at"]["line"]) == (run.line("leaks"), run.line("extends"))
    assert leak["capacity_bytes"] == 16 * harness.GIB


@pytest.fixture(scope="module")
def examples(once):
    program = PROGRAMS / "run_scripts.py"
    return once("examples", lambda folder: harness.trace(folder, program, *EXAMPLES, env={"MEMTRACE_HEAP": 1}))


@pytest.mark.parametrize("script", EXAMPLES, ids=lambda script: script.stem)
def test_an_example_gives_its_finding_first(examples, script):
    first = child_report(examples, str(script))["findings"][0]
    assert script.stem in (first["kind"], first.get("cause"))
    assert [first["site"]["line"]] == marked_lines(script, "reported")
    text = " ".join(harness.memtrace("report", *child_files(examples, str(script))).stdout.split())
    assert 0 <= text.find(" ".join(first["message"].split())) < text.find("cpu peak")
