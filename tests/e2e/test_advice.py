"""What each piece of advice promises, against the program that follows it."""

import pytest

import harness
from findings import child_report, leaks
from harness import PROGRAMS


@pytest.fixture(scope="module")
def advised(once):
    return once("advised", lambda folder: harness.trace(folder, PROGRAMS / "advised.py"))


def peak_of(report):
    return report["devices"]["cpu"]["peak_bytes"]


@pytest.mark.parametrize(
    ("name", "cause", "words"),
    [
        ("logits_and_loss", "logits_and_loss", "[1024, 8192] float32"),
        ("gradient_buckets", "gradient_buckets", "gradient_as_bucket_view=True"),
        ("activations_under_trainer", "activation_checkpointing", "gradient_checkpointing=True"),
        ("spread_over_five_lines", "activation_checkpointing", "spread over several lines, with 20% at"),
    ],
)
def test_the_change_saves_what_was_promised(advised, name, cause, words):
    report, fixed = child_report(advised, name), child_report(advised, f"{name} fixed")
    (advice,) = report["findings"]
    assert (advice["cause"], words in advice["message"]) == (cause, True)
    assert 0.8 * advice["saving_bytes"] <= peak_of(report) - peak_of(fixed) <= 1.05 * advice["saving_bytes"]
    assert cause not in [finding.get("cause") for finding in fixed["findings"]]


def test_trainers_evaluation_is_a_leak_until_its_logits_are_preprocessed(advised):
    (leak,) = leaks(child_report(advised, "evaluation_under_trainer"))
    assert leak["bytes_per_step"] == pytest.approx(2 * 128 * 2048 * 4, rel=0.01)
    assert leak["holder"]["path"].startswith("all_preds")
    assert "preprocess_logits_for_metrics" in leak["message"]
    assert leaks(child_report(advised, "evaluation_under_trainer fixed")) == []
