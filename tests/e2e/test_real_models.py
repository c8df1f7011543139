"""Categories, steps and findings on Hugging Face models, against sums from the programs' live objects."""

import pytest

import harness
from findings import child_report, growth
from harness import PROGRAMS


def check_categories(run, name):
    report, live = child_report(run, name), run.printed[name]["result"]
    cpu = report["devices"]["cpu"]
    found = dict(cpu["categories"], parameters=cpu["categories"]["parameters"] + cpu["mapped_parameter_bytes"])
    if name.endswith("dropping"):
        # The peak may come when only some of the gradients have been made.
        found["gradients"] = report["processes"][0]["devices"]["cpu"]["category_peaks"]["gradients"]
    assert {category: found[category] for category in live} == pytest.approx(live, rel=0.01)
    assert found["other"] < 0.05 * cpu["peak_bytes"]
    assert (report["steps"], growth(report)) == (3, [])


def check_no_leak(run, model):
    trainer, generate = child_report(run, f"{model}-trainer"), child_report(run, f"{model}-generate")
    assert (trainer["steps"], growth(trainer)) == (24, [])
    assert (generate["steps"], growth(generate)) == (40, [])


def trace_models(once, name, programs):
    pytest.importorskip("transformers")
    return once(name, lambda folder: harness.trace(folder, PROGRAMS / "real_models.py", *programs))


QUICK_MODELS = ["small_gpt2-sgd", "small_gpt2-momentum-dropping", "small_gpt2-adamw", "resnet18-momentum"]
FULL_MODELS = [
    f"{model}-{optimizer}{gradients}"
    for model in ("distilgpt2", "resnet18")
    for optimizer in ("sgd", "momentum", "adamw")
    for gradients in ("", "-dropping")
]


@pytest.fixture(scope="module")
def quick_models(once):
    return trace_models(once, "quick-models", [*QUICK_MODELS, "small_gpt2-trainer", "small_gpt2-generate"])


@pytest.fixture(scope="module")
def full_models(once):
    return trace_models(once, "full-models", [*FULL_MODELS, "distilgpt2-trainer", "distilgpt2-generate"])


@pytest.mark.parametrize("name", QUICK_MODELS)
def test_categories_match_the_live_objects(quick_models, name):
    check_categories(quick_models, name)


def test_trainer_and_generate_have_no_leak(quick_models):
    check_no_leak(quick_models, "small_gpt2")


@pytest.mark.slow
@pytest.mark.parametrize("name", FULL_MODELS)
def test_categories_match_the_live_objects_of_full_models(full_models, name):
    check_categories(full_models, name)


@pytest.mark.slow
def test_trainer_and_generate_have_no_leak_on_distilgpt2(full_models):
    check_no_leak(full_models, "distilgpt2")
