"""Shapes, dtypes, operators and layers of real models, against a dispatch mode and hooks on the modules."""

import collections
import math

import pytest

import fake_gpu
import harness
from findings import child_report
from harness import PROGRAMS

SCRIPT = PROGRAMS / "described_models.py"
MARKER = 1 << 31
ON_CARD = {"DEVICE": "cuda"}


class Model:
    """What memtrace says of a model's peak, and what the oracle says of the same moment in a run without memtrace."""

    def __init__(self, runs, name, device="cpu"):
        traced, bare = runs
        assert (traced.printed[name]["status"], bare.printed[name]["status"]) == (0, 0), traced.stderr + bare.stderr
        self.oracle = bare.printed[name]["result"]
        self.device = child_report(traced, name)["devices"][device]
        self.sites = self.device.get("peak_with_mapped", {}).get("sites", self.device["peak_sites"])
        self.tensors = [t for site in self.sites for t in site["tensors"] if t["bytes"] != MARKER]
        # A card's allocator rounds each block up.
        self.slack = 0 if device == "cpu" else 512

    def check_blocks(self):
        for site in self.sites:
            assert sum(tensor["bytes"] for tensor in site["tensors"]) == site["bytes"]
        # Weights in a mapped file were made by no operator.
        known = [t for t in self.tensors if t["shape"] is not None and (t["operator"] or t["category"] == "parameters")]
        scratch = [t for t in self.tensors if t.get("role") == "scratch" and t["operator"]]
        assert total(known + scratch) >= 0.999 * total(self.tensors)

        assert len(self.oracle["alive"]) > 30
        # A few kernels return a view of what they allocate, as attention does, so only its elements are the same.
        assert self.share_found(known, math.prod) == 1
        assert self.share_found(known, tuple) > 0.9

    def share_found(self, tensors, form):
        """The share of the oracle's bytes for which memtrace has the same form(shape), dtype, operator and module."""
        found = collections.Counter()
        for t in tensors:
            found[form(t["shape"]), t["dtype"], t["operator"], t["module"]] += t["count"]
        matched = 0
        for shape, dtype, operator, module, size in self.oracle["alive"]:
            # On the CPU, dropout is made of other operators, and a dispatch mode sees only those.
            key = form(shape), dtype, operator.replace("empty_like", "dropout"), module
            found[key] -= 1
            matched += size * (found[key] >= 0)
        return matched / sum(entry[-1] for entry in self.oracle["alive"])

    def check_layers(self):
        expected = collections.defaultdict(collections.Counter)
        made = [(module, {"activations": size}) for *_, module, size in self.oracle["alive"] if module is not None]
        for path, categories in [*self.oracle["own"].items(), *made]:
            parts = path.split(".") if path else []
            for depth in range(len(parts) + 1):
                expected[".".join(parts[:depth])].update(categories)
        modules = {module["path"]: module for module in self.device["peak_modules"]}
        assert len(modules) == len(self.device["peak_modules"])
        assert set(modules) == {path for path, categories in expected.items() if sum(categories.values())}
        for path, module in modules.items():
            assert module["class"] == self.oracle["classes"][path]
            assert module["bytes"] == sum(module["categories"].values())
            inside = [
                t for t in self.tensors if t["module"] is not None and f"{t['module']}.".startswith(path and f"{path}.")
            ]
            found = collections.Counter(module["categories"])
            found["other"] -= total(t for t in inside if t.get("role") == "scratch" and t["category"] == "other")
            slack = self.slack * sum(t["count"] for t in inside)
            for category in "parameters", "gradients", "optimizer", "other":
                assert found[category] == pytest.approx(expected[path][category], abs=slack), (path, category)
            # A dispatch mode does not see the Python numbers that an operator saves as tensors.
            assert found["activations"] == pytest.approx(expected[path]["activations"], abs=slack + 1024), path


def total(tensors):
    return sum(tensor["bytes"] for tensor in tensors)


def both_runs(once, *names, runner=harness, env=None):
    def make(folder):
        traced = runner.trace(folder / "traced", SCRIPT, *names, env=env)
        return traced, runner.bare(folder / "bare", SCRIPT, *names, env={"ORACLE": 1, **(env or {})})

    return once(f"described-{runner.__name__}-{'-'.join(names)}", make)


@pytest.mark.matrix
def test_convolution_and_attention_on_every_torch(once):
    model = Model(both_runs(once, "small"), "small")
    model.check_blocks()
    model.check_layers()


def test_convolution_and_attention_on_a_card(once):
    model = Model(both_runs(once, "small", runner=fake_gpu, env=ON_CARD), "small", "cuda:0")
    model.check_blocks()
    model.check_layers()


@pytest.mark.parametrize(
    "names", [("resnet18", "lora"), pytest.param(("resnet18-224", "distilgpt2-lora"), marks=pytest.mark.slow)]
)
def test_resnet18_and_lora_under_trainer(once, names):
    pytest.importorskip("peft")
    for name in names:
        model = Model(both_runs(once, *names), name)
        model.check_blocks()
        model.check_layers()
