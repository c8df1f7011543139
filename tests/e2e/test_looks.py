"""Looks at Python's objects: the paths that they find, and that the program cannot tell that they happened."""

import ast

import pytest

import dry_runs
import harness
from findings import child_files, child_report, leaks
from harness import MIB, PROGRAMS
from raw_trace import LOOK_ROW, looks_in

pytestmark = pytest.mark.matrix

PATHS = {
    node.name: ast.get_docstring(node)
    for node in ast.parse((PROGRAMS / "kept_by.py").read_text()).body
    if isinstance(node, ast.FunctionDef) and node.decorator_list
}
ROOTS = {"garbage": "cycle", "atexit_arguments": "native"}
HARD = [
    "inside_a_constructor",
    "threads_that_train_meanwhile",
    "thread_with_a_small_stack",
    "signals",
    "forks",
    "finalizers_that_make_tensors",
    "frozen_objects",
]


@pytest.fixture(scope="module")
def ways(once):
    return once("kept-by", lambda folder: harness.trace(folder, PROGRAMS / "kept_by.py"))


@pytest.fixture(scope="module")
def looked_at(once):
    program = PROGRAMS / "looked_at.py"
    return once("looked-at", lambda folder: harness.trace(folder, program, "notices_everything", *HARD))


@pytest.mark.parametrize("name", PATHS)
def test_the_path_to_a_leak_is_the_one_that_a_user_would_type(ways, name):
    (leak,) = leaks(child_report(ways, name))
    assert (leak["holder"]["path"], leak["holder"]["root"]) == (PATHS[name], ROOTS.get(name, "local"))
    assert leak["bytes_per_step"] == pytest.approx(4000, abs=4)


def test_a_class_of_the_users_own_is_placed_and_a_cycle_is_spelt_out(ways):
    line = (PROGRAMS / "kept_by.py").read_text().splitlines().index("class Recorder:") + 1
    holder = leaks(child_report(ways, "garbage"))[0]["holder"]
    assert (holder["class"], holder["class_at"]) == ("Recorder", f"kept_by.py:{line}")
    assert holder["cycle"] == "Recorder.callback.__self__"


def test_keys_that_are_data_stay_out_of_the_trace(ways):
    (path,) = child_files(ways, "keys_that_are_data")
    assert "sessions" in path.read_text()
    assert "secret-1" not in path.read_text()


def test_a_look_runs_no_code_moves_no_collection_and_changes_no_object(looked_at, tmp_path):
    bare = harness.bare(tmp_path, PROGRAMS / "looked_at.py", "notices_everything")
    noticed = looked_at.printed["notices_everything"]["result"]
    assert noticed == bare.printed["notices_everything"]["result"]
    assert (noticed["calls"], bool(noticed["collections"])) == ([], True)
    assert len(looks_in(child_files(looked_at, "notices_everything"))) >= 2


@pytest.mark.parametrize("name", HARD)
def test_looks_are_safe_in_a_hard_program(looked_at, name):
    assert any("kept" in look["texts"] for look in looks_in(child_files(looked_at, name)))


def test_looks_are_safe_among_greenlets(tmp_path):
    if harness.execute([harness.PYTHON, "-c", "import greenlet"], status=None).returncode:
        pytest.skip("greenlet is not installed")
    run = harness.trace(tmp_path, PROGRAMS / "looked_at.py", "greenlets")
    assert any("kept" in look["texts"] for look in looks_in(child_files(run, "greenlets")))


@pytest.mark.slow
def test_among_millions_of_objects_a_look_finds_what_is_near_and_says_when_it_is_cut_short(tmp_path):
    run = harness.trace(tmp_path, PROGRAMS / "looked_at.py", "millions_of_objects")
    near, far = looks_in(child_files(run, "millions_of_objects"))
    assert ("kept" in near["texts"], near["outcome"], far["outcome"]) == (True, 0, 1)


RUNS_OUT = """
    import threading, time
    import torch

    def serve():
        answers = []
        while True:
            answers.append(torch.ones(2**18)[:1024])

    def linger():
        forgotten = torch.ones(3)
        while True:
            time.sleep(0.001)

    weights = {"encoder": torch.ones(2**20)}
    thread = threading.Thread(target=serve)
    thread.start()
    thread.join()
    threading.Thread(target=linger, daemon=True).start()
    history = [torch.ones(2**18) for _ in range(12)]
"""


def test_an_oom_on_another_thread_names_its_holders_and_the_program_still_shuts_down(tmp_path):
    run = harness.trace(tmp_path, RUNS_OUT, env={"MEMTRACE_LIMIT": "24MiB"})
    (oom,) = run.report()["ooms"]
    views, weights = oom["holders"]
    assert (views["path"], views["function"], views["bytes"], views["count"]) == ("answers[*]", "serve", 20 * MIB, 20)
    assert (weights["path"], weights["root"], weights["bytes"]) == ("weights['encoder']", "global", 4 * MIB)
    assert "4.00 KiB views pin 1.00 MiB each; clone them" in " ".join(run.text().split())


def test_the_dry_runs_own_python_is_never_a_holder(tmp_path):
    source = """
        import torch

        weights = torch.ones(2**28, device="cuda")
        torch.cat([torch.ones(2**30, device="cuda"), torch.ones(2**30, device="cuda")])
    """
    run = dry_runs.run(tmp_path, source, card="t4", status=None)
    holders = run.report()["ooms"][0]["holders"]
    assert {holder["function"] for holder in holders} <= {None, "<module>"}
    assert [holder["bytes"] for holder in holders if holder["path"] == "weights"] == [4 * 2**28]
    assert not any("dry_run" in text for look in looks_in(run.files()) for text in look["texts"])


def test_looks_at_a_healthy_first_step_stay_out_of_the_libraries(tmp_path):
    source = """
        import gc, torch

        layer = torch.nn.TransformerEncoderLayer(64, 4, batch_first=True)
        model = torch.nn.TransformerEncoder(layer, 12, enable_nested_tensor=False)
        optimizer = torch.optim.AdamW(model.parameters(), foreach=True)
        for _ in range(2):
            with torch.autocast("cpu", torch.bfloat16):
                loss = model(torch.randn(2, 16, 64)).sum()
            loss.backward()
            optimizer.step()
        print(len(gc.get_objects()))
    """
    run = harness.trace(tmp_path, source)
    assert 0 < max(look["objects"] for look in looks_in(run.files())) < run.printed / 10


def test_looks_can_be_turned_off(tmp_path):
    run = harness.trace(tmp_path, RUNS_OUT, env={"MEMTRACE_LIMIT": "24MiB", "MEMTRACE_HOLDERS": "never"})
    assert (run.rows(LOOK_ROW), run.report()["ooms"][0]["holders"]) == ([], [])
