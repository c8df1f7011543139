"""Findings on the cases whose answer turns on who holds the memory, and that names and comments do not change them."""

import ast
import json
import re

import pytest

import fake_gpu
import harness
from findings import child_files, child_report, growth, leaks
from harness import CASES, MIB, PROGRAMS
from raw_trace import looks_in

FOLDER = CASES / "holders"
TRUTH = json.loads((FOLDER / "truth.json").read_text())
DISGUISED = ["lru_cache_pins_models", "eval_concatenates_logits", "explainer_hooks_stay", "scheduler_lambda_cycle"]


def of_kind(kind):
    return [name for name, truth in TRUTH.items() if truth["kind"] == kind]


def disguise(source):
    """The same program with misleading names for its classes, and a misleading comment on every line."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.ClassDef):
            source = re.sub(rf"\b{node.name}\b", f"{node.name}Optimizer", source)
    comment = "  # for x in (y: retain_graph=True, x = torch.cat([x, y]), x.grad"
    return "".join(line + comment * bool(line) + "\n" for line in source.splitlines())


@pytest.fixture(scope="module")
def cases(once):
    def run_all(folder):
        for name in DISGUISED:
            (folder / f"{name}.py").write_text(disguise((FOLDER / f"{name}.py").read_text()))
        scripts = [FOLDER / f"{name}.py" for name in TRUTH]
        fixed = [f"{FOLDER / name}.py --fixed" for name in of_kind("leak") + of_kind("peak")]
        return harness.trace(folder, PROGRAMS / "run_as_main.py", *scripts, *fixed, *(f"{n}.py" for n in DISGUISED))

    return once("holder-cases", run_all)


def report_of(cases, name, flag=""):
    return child_report(cases, f"{FOLDER / name}.py{flag}")


def names_holder(finding, truth):
    return all(word in finding["holder"]["path"] for word in truth["holder_words"])


@pytest.mark.parametrize("name", of_kind("leak"))
def test_a_leak_is_one_finding_with_its_line_rate_and_holder(cases, name):
    truth = TRUTH[name]
    (leak,) = report_of(cases, name)["findings"]
    assert (leak["kind"], names_holder(leak, truth)) == ("leak", True)
    assert leak["site"]["line"] in truth["lines"]
    assert not truth.get("rate", True) or leak["bytes_per_step"] == pytest.approx(truth["bytes_per_step"], rel=0.01)
    assert leak.get("cause", "") != truth.get("not_cause")


@pytest.mark.parametrize("name", [name for name, truth in harness.TRUTH.items() if truth["kind"] == "leak"])
def test_the_other_cases_have_their_holders_too(case_run, name):
    (leak,) = leaks(case_run(name).report())
    assert names_holder(leak, harness.TRUTH[name])


@pytest.mark.parametrize("name", of_kind("leak"))
def test_a_fixed_leak_has_no_growth(cases, name):
    assert growth(report_of(cases, name, " --fixed")) == []


@pytest.mark.parametrize("name", of_kind("healthy"))
def test_a_healthy_case_has_no_findings(cases, name):
    assert report_of(cases, name)["findings"] == []


@pytest.mark.parametrize("name", ["foreach_optimizer_peak", "no_activation_checkpoint", "length_sorted_batches"])
def test_a_run_without_a_leak_gets_a_couple_of_looks_at_most(case_run, name):
    assert len(looks_in(case_run(name).files())) <= 2


@pytest.mark.parametrize(
    ("name", "cause"), [("logits_outlive_loss", "idle_variable"), ("casts_saved_per_token", "weight_casts")]
)
def test_advice_names_the_holder_and_foresees_what_the_fix_saves(cases, name, cause):
    report, fixed = report_of(cases, name), report_of(cases, name, " --fixed")
    (advice,) = report["findings"]
    assert (advice["cause"], [advice["site"]["line"]]) == (cause, TRUTH[name]["lines"])
    assert names_holder(advice, TRUTH[name])
    saved = report["devices"]["cpu"]["peak_bytes"] - fixed["devices"]["cpu"]["peak_bytes"]
    assert advice["saving_bytes"] == pytest.approx(saved, rel=0.1)
    assert cause not in [finding.get("cause") for finding in fixed["findings"]]


@pytest.mark.parametrize("name", DISGUISED)
def test_names_and_comments_change_no_finding(cases, name):
    def essence(report):
        keys = ("kind", "cause", "kept_blocks")
        return [(finding["site"]["line"], *map(finding.get, keys)) for finding in report["findings"]]

    disguised, plain = child_report(cases, f"{name}.py"), report_of(cases, name)
    assert (disguised["steps"], essence(disguised)) == (plain["steps"], essence(plain))


def test_growth_that_speeds_up_is_projected_as_such(cases):
    report = report_of(cases, "explainer_hooks_stay")
    (leak,) = report["findings"]
    room, steps = leak["capacity_bytes"] - report["processes"][0]["rss_peak_bytes"], 24
    while room > 0:
        steps += 1
        room -= 65536 * steps
    assert leak["steps_left"] == pytest.approx(steps - 24, rel=0.02)


@pytest.mark.parametrize(
    ("name", "says", "does_not_say"),
    [
        ("no_grad_misses_thread", "enter torch.no_grad() in that thread, inside generate", "run it under"),
        ("pack_hook_cycle", "pack tensor.detach()", ".item()"),
        ("lru_cache_pins_models", "whole models, with [1024, 1024] float32", "graph"),
        ("scheduler_lambda_cycle", "Trial.schedule.lr_lambdas[0].__closure__['self'] -> Trial", "graph"),
        ("queue_backlog", "bound the queue", "graph"),
    ],
)
def test_advice_is_true_of_the_program(cases, name, says, does_not_say):
    message = report_of(cases, name)["findings"][0]["message"]
    assert (says in message, does_not_say in message) == (True, False)


def test_a_look_that_was_cut_short_does_not_blame_the_block_in_use(case_run, tmp_path):
    (path,) = case_run("ctx_stores_output").files()
    trace = json.loads(path.read_bytes())
    in_cycle = {tuple(row[1:3]) for row in trace["rows"] if row[0] == 71 and row[5] == ".gate"}
    rows = [row for row in trace["rows"] if row[0] != 72 or (row[2] and tuple(row[1:3]) not in in_cycle)]
    rows = [[*row[:5], 1, *row[6:]] if row[0] == 70 else row for row in rows]
    (tmp_path / path.name).write_text(json.dumps({**trace, "rows": rows}))
    (leak,) = leaks(harness.report(tmp_path))
    assert (leak["holder"], "cut short" in leak["message"]) == (None, True)


def test_a_view_is_said_to_pin_its_storage(case_run):
    (leak,) = leaks(case_run("slice_pins_storage").report())
    assert "16.0 KiB views pin 2.00 MiB each; clone them" in leak["message"]
    assert (leak["shape"], leak["dtype"]) == ([16, 128, 256], "float32")


def test_a_leak_that_would_take_years_has_one_line_and_no_forecast(case_run):
    (leak,) = leaks(case_run("tiny_metric_history").report())
    if case_run("tiny_metric_history").report()["processes"][0]["memory"]["limit_bytes"] < 12 * harness.GIB:
        pytest.skip("on so small a machine, 320 bytes a step matter")
    assert ("steps_left" in leak, leak["message"].count(". ")) == (False, 0)


def test_check_sees_each_line_of_a_leak_and_reports_it_once(cases, tmp_path):
    leaking, fixed = (child_files(cases, f"{FOLDER}/atexit_pins_trainers.py{flag}") for flag in ("", " --fixed"))
    baseline = ["--baseline", tmp_path / "baseline.json"]
    harness.memtrace("check", *fixed, *baseline, "--update")
    assert "1 new leak" in harness.memtrace("check", *leaking, *baseline, status=1).stdout
    harness.memtrace("check", *leaking, *baseline, "--update")
    assert len(json.loads((tmp_path / "baseline.json").read_text())["leaks"]) >= 3
    harness.memtrace("check", *leaking, *baseline)


@pytest.mark.parametrize(
    ("name", "mark", "words"),
    [
        ("buffered_log_records", "features", "handler.buffer[*]"),
        ("futures_never_collected", "features", "pending[*]"),
        ("heap_never_popped", "features", "hardest[*]"),
        ("tee_whose_twin_lags", "features", "behind"),
        ("finalizers_of_a_long_lived_object", "features", "finalize._registry"),
        ("buffers_registered_each_step", "features", "bank"),
        ("trainer_callback_keeps_snapshots", "snapshots", ".snapshots[*]"),
        ("trainer_callback_logs_tensors", "log_history", ".log_history[*]"),
        ("lightning_callback_keeps_slices", "features", ".by_epoch["),
        ("lightning_callback_adds_hooks", "features", "head._forward_hooks[*]"),
    ],
)
def test_an_everyday_leak_has_its_line_rate_and_holder(once, name, mark, words):
    run = once("everyday-leaks", lambda folder: harness.trace(folder, PROGRAMS / "everyday_leaks.py"))
    (leak,) = leaks(child_report(run, name))
    assert (leak["site"]["line"], leak["bytes_per_step"]) == (run.line(mark), 16 * 4096 * 4)
    assert words in leak["holder"]["path"]


FILLS_THE_CARD = """
    import torch

    weight, counts, kept = torch.ones(8, device="cuda", requires_grad=True), [], []
    while True:
        counts.append(torch.ones(2))
        (weight * 2).sum().backward()
        kept.append(torch.empty(2**24, device="cuda"))
"""


def test_the_leak_that_caused_an_oom_comes_first(tmp_path):
    report = fake_gpu.trace(tmp_path, FILLS_THE_CARD, memory="2GiB", status=1).report()
    assert [(leak["holder"]["path"], leak["device"]) for leak in leaks(report)] == [
        ("kept[*]", "cuda:0"),
        ("counts[*]", "cpu"),
    ]
    largest = report["ooms"][0]["holders"][0]
    assert (largest["path"], largest["bytes"]) == ("kept[*]", largest["count"] * 64 * MIB)
