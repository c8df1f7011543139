"""A dry run follows a job to its end, skips what repeats, and finds the peak that running every step finds."""

import importlib.util
import json

import pytest

import dry_runs
import fake_gpu
import harness
from dry_runs import PROGRAMS
from harness import GIB, MIB

COURSES = PROGRAMS / "courses.py"
QUICK = ["varying_lengths", "accumulation_scaler_and_scheduler", "one_larger_loss", "setting_changed_from_outside"]
JOBS = harness.execute([harness.PYTHON, COURSES]).stdout.split()
NEEDS = {"trainer": "transformers", "lightning": "pytorch_lightning"}

# An image of 16 MiB is work enough that a dry run starts to leap after some hundred steps.
LONG = """
    import itertools, sys, time, torch
    model = torch.nn.Linear(64, 64, device="cuda")
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    def train():
        image = torch.empty(16 << 20, dtype=torch.uint8)
        loss = model(torch.empty(64, 64, device="cuda")).mean()
        loss.backward()
        optimizer.step()
        return loss.detach()
    def use(gibibytes):
        return torch.empty(gibibytes << 30, dtype=torch.uint8, device="cuda")
"""


@pytest.mark.parametrize("job", [job if job in QUICK else pytest.param(job, marks=pytest.mark.slow) for job in JOBS])
def test_skipping_steps_finds_the_peak_of_every_step(tmp_path, job):
    if job in NEEDS and not importlib.util.find_spec(NEEDS[job]):
        pytest.skip(f"{NEEDS[job]} is not installed")
    skipping, every = (
        dry_runs.run(tmp_path / name, COURSES, job, card="4xa100-80gb", flags=flags).report()
        for name, flags in (("skipping", []), ("every", ["--steps", "all"]))
    )
    card, true_card = skipping["devices"]["cuda:0"], every["devices"]["cuda:0"]
    assert card["peak_bytes"] == pytest.approx(true_card["peak_bytes"], rel=0.005)
    assert card["reserved_peak_bytes"] == pytest.approx(true_card["reserved_peak_bytes"], rel=0.02)
    reached, true_reached = skipping["dry_run"]["reached"], every["dry_run"]["reached"]
    assert (reached["end"], reached["steps"], true_reached["skipped_steps"]) == (True, true_reached["steps"], 0)


def test_a_million_steps_reach_each_late_event(tmp_path):
    loop = """
    scheduler = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.1, total_steps=10**6, cycle_momentum=False)
    class Progress:
        __slots__ = ["batches"]
    progress, done = Progress(), 0
    progress.batches = 0
    for epoch in range(500):
        for batch in range(2000):
            train()
            scheduler.step()
            done += 1
            progress.batches += 1
            if progress.batches == 111_111:
                print("slot", done)
                torch.save({"done": done}, "state.pt")
                assert torch.load("state.pt", weights_only=True) == {"done": 111_111}
            if done % 300_000 == 0 or done == 777_777 or done in {654_321}:
                print(done)
        if epoch + 1 == 444:
            print("stage", done)
    print("end", done)
    """
    run = dry_runs.run(tmp_path, LONG + loop)
    assert {"slot 111111", "300000", "600000", "654321", "777777", "stage 888000", "end 1000000"} <= set(
        run.stdout.splitlines()
    )
    reached = run.report()["dry_run"]["reached"]
    assert (reached["end"], reached["steps"]) == (True, 10**6)


def test_a_size_that_follows_the_tokens_so_far_is_followed_to_its_end(tmp_path):
    loop = """
    tokens = step = 0
    while step < 400_000:
        step += 1
        train()
        length = min(4096, 16 * 2 ** (tokens // 3_000_000))
        torch.empty(length, 1 << 20, dtype=torch.uint8, device="cuda")
        tokens += length
    """
    assert dry_runs.peak(dry_runs.run(tmp_path, LONG + loop)) == pytest.approx(4096 * MIB, rel=0.01)


@pytest.mark.parametrize("make, size", [("torch.empty", "len"), ("torch.tensor", "int")])
def test_a_leap_stops_at_a_batch_that_is_larger_than_all_before_it(tmp_path, make, size):
    loop = f"""
    data = [{make}(5000 if at == 2500 else 10 + at % 7) for at in range(3000)]
    batches = iter(torch.utils.data.DataLoader(data, batch_size=None))
    for step in range(3000):
        train()
        torch.empty({size}(next(batches)), 1 << 20, dtype=torch.uint8, device="cuda")
    """
    run = dry_runs.run(tmp_path, LONG + loop)
    assert dry_runs.peak(run) == pytest.approx(5000 * MIB, rel=0.01)
    assert run.report()["steps"] < 1000


@pytest.mark.parametrize(
    "header",
    ["while time.time() < 1e12:", pytest.param("for step in itertools.count():", marks=pytest.mark.slow)],
)
def test_what_follows_a_loop_without_an_end_still_runs(tmp_path, header):
    answer = dry_runs.fit(tmp_path, f"{LONG}    {header}\n        train()\n    use(20)\n", card="t4", status=1)
    assert answer["verdict"] == "does_not_fit" and answer["peak_bytes"] == pytest.approx(20 * GIB, rel=0.01)


def test_what_cannot_be_reached_is_listed_and_is_no_fit(tmp_path):
    rest = """
    def train_all_day():
        while time.time() < 1e12:
            train()
    train_all_day()
    use(20)  # later
    """
    run = dry_runs.fit_text(tmp_path, LONG + rest, card="t4", flags=["--json"], status=2)
    answer = json.loads(run.stdout)
    assert (answer["verdict"], answer["reached"]["end"]) == ("cannot_tell", False)
    assert [site["line"] for site in answer["reached"]["not_reached"]] == [run.line("later")]


@pytest.mark.slow
def test_a_slow_leak_is_forecast_to_the_step_at_which_the_card_is_full(tmp_path):
    loop = """
    kept = []
    for step in range(10**6):
        train()
        kept.append(torch.empty(64 << 10, dtype=torch.uint8, device="cuda"))
    """
    answer = dry_runs.fit(tmp_path, LONG + loop, card="a100-80gb:4608MiB", status=1)
    assert answer["out_of_memory"]["forecast"]
    assert answer["out_of_memory"]["step"] == pytest.approx(4 * GIB // (64 << 10), rel=0.01)


def test_a_size_that_doubles_now_and_then_is_followed_past_what_each_epoch_gathers_and_frees(tmp_path):
    loop = """
    for epoch in range(200):
        gathered = []
        for batch in range(100):
            train()
            gathered.append(torch.empty(1 << 20, dtype=torch.uint8, device="cuda"))
    del gathered
    rows = 1024
    for step in range(1, 400_001):
        rows *= 2 if step % 50_000 == 0 else 1
        model(torch.empty(rows, 64, device="cuda")).mean().backward()
        optimizer.step()
    print(rows)
    """
    run = dry_runs.run(tmp_path, LONG + loop)
    assert run.stdout == f"{1024 << 8}\n" and dry_runs.doubts(run) == set()
    assert run.report()["dry_run"]["steps"] == 420_000


@pytest.mark.slow
def test_a_stage_after_early_stopping_on_accuracy_is_no_fit(tmp_path):
    loop = """
    best = -1
    for epoch in range(5):
        train()
        with torch.no_grad():
            correct = (model(torch.empty(64, 64, device="cuda")).argmax(1) == 3).sum().item()
        if correct <= best:
            sys.exit()
        best = correct
    use(20)
    """
    (doubt,) = dry_runs.fit(tmp_path, LONG + loop, card="t4", status=2)["doubts"]
    assert doubt["bytes"] == pytest.approx(20 * GIB, rel=0.01)


def test_a_job_that_trips_over_a_leap_is_run_again_without(tmp_path):
    loop = """
    seen = []
    for step in range(600):
        train()
        seen.append(step)
    assert len(seen) == 600
    """
    run = dry_runs.run(tmp_path, LONG + loop)
    assert "run again" in run.stderr and run.report()["steps"] == 600


def test_a_dry_run_makes_the_requests_that_the_bare_stand_in_gets(tmp_path):
    scripts = sorted(set(harness.CASES.rglob("*.py")) - {harness.CASES / "oracle.py"})
    scripts.append(PROGRAMS / "kept_by_frames.py")
    program = PROGRAMS / "allocator_requests.py"
    dry = dry_runs.run(tmp_path / "dry", program, *scripts, card="4GiB", flags=["--steps", "all"])
    bare = fake_gpu.bare(tmp_path / "bare", program, *scripts, memory="4GiB", overhead="512MiB")
    # A report follows the dry run's lines, as some scripts run out of memory.
    found, expected = (list(map(json.loads, run.stdout.splitlines()[: len(scripts)])) for run in (dry, bare))
    assert len(found) == len(expected) == len(scripts)
    assert [each["script"] for each, true in zip(found, expected) if each != true] == []
    assert sum(len(each["sizes"]) > 0 for each in found) > len(scripts) * 2 // 3


def test_calls_of_several_sizes_that_a_graph_has_replaced_leave_no_doubt(tmp_path):
    loop = """
    def passes():
        for rows in 8, 64:
            model(torch.empty(rows, 64, device="cuda")).mean().backward()
    train()
    for _ in range(64):  # Work enough that the loop is watched from its first turn.
        torch.empty(128 << 20, dtype=torch.uint8)
    graph, step, turns = torch.cuda.CUDAGraph(), 0, []
    while step < 10**5:
        if step == 0:
            passes()
            with torch.cuda.graph(graph):
                passes()
        graph.replay()
        optimizer.step()
        turns.append(None)
        step += 1
    print(len(turns))
    """
    run = dry_runs.run(tmp_path, LONG + loop, card="a100-80gb")
    assert run.report()["dry_run"]["reached"]["steps"] == 10**5 + 1
    assert "varying" not in {kind for kind, _ in dry_runs.doubts(run)}
    assert run.printed < 64


def test_the_verdict_names_the_doubt_that_kept_other_values_from_being_tried(tmp_path):
    loop = """
    import random
    for step in range(10**5):  # varies
        if train() > 100:
            print("diverged")
        model(torch.empty(random.randrange(1, 10**6), 64, device="cuda"))
        torch.empty(256 << 20, dtype=torch.uint8)
    """
    run = dry_runs.fit_text(tmp_path, LONG + loop, card="a100-80gb", status=2)
    verdict, advice = run.stdout.splitlines()[:2]
    assert f"train.py:{run.line('varies')} has no bound" in verdict and "--steps all" in advice


def test_a_job_that_only_replays_a_graph_reaches_its_end(tmp_path):
    loop = """
    graph = torch.cuda.CUDAGraph()
    train()
    with torch.cuda.graph(graph):
        model(torch.empty(64, 64, device="cuda")).mean().backward()
    for step in range(10**6):
        image = torch.empty(16 << 20, dtype=torch.uint8)
        graph.replay()
        optimizer.step()
    use(3)
    """
    answer = dry_runs.fit(tmp_path, LONG + loop, card="a100-80gb")
    assert (answer["reached"]["end"], answer["reached"]["steps"]) == (True, 10**6 + 1)
    assert answer["peak_bytes"] == pytest.approx(3 * GIB, rel=0.02)
