"""What `check` passes, fails and refuses to judge, and what `diff` shows, on made-up reports."""

import json

import pytest

from harness import memtrace
from saved_reports import Gate, cpu_report, device, leak, oom, process, region, report


@pytest.fixture
def gate(tmp_path):
    return Gate(tmp_path)


def changes(result):
    return [(change["site"]["id"], change["old_bytes"], change["new_bytes"]) for change in result["changes"]]


def ranks(*peaks):
    return report(*(process({"cpu": device({"a": peak})}, rank=rank, pid=rank + 1) for rank, peak in enumerate(peaks)))


@pytest.mark.parametrize(
    "flags, allowed",
    [([], 100), (["--tolerance", "0"], 0), (["--tolerance=2.5%"], 250), (["--tolerance", "1KiB"], 1024)],
)
def test_a_rise_passes_up_to_the_tolerance_and_fails_one_byte_later(gate, flags, allowed):
    gate.record(cpu_report({"a": 10_000}))
    assert gate.verdict(cpu_report({"a": 10_000 + allowed}), *flags)["passed"] is True
    assert gate.verdict(cpu_report({"a": 10_001 + allowed}), *flags, status=1)["passed"] is False


def test_a_failure_shows_old_new_the_difference_and_the_sites(gate):
    gate.record(cpu_report({"same": 1024, "grown": 2048, "gone": 100}))
    now = cpu_report({"same": 1024, "grown": 2560, "added": 1024})
    assert changes(gate.verdict(now, status=1)) == [("added", 0, 1024), ("grown", 2048, 2560), ("gone", 100, 0)]
    text = gate.check(now, status=1).stdout
    for expected in ("3.10 KiB", "4.50 KiB", "+1.40 KiB (+45%)", "train.py:1", "added = torch.empty(n)"):
        assert expected in text
    assert "same =" not in text


def test_allocation_counts_are_shown_and_not_gated(gate):
    gate.record(cpu_report({"a": 100}))
    assert "10 -> 5,000" in gate.check(report(process({"cpu": device({"a": 100}, allocations=5000)}))).stdout


def test_only_a_clear_drop_gets_a_hint_to_update(gate):
    gate.record(cpu_report({"a": 1000}))
    assert "--update" in gate.check(cpu_report({"a": 900})).stdout
    assert "--update" not in gate.check(cpu_report({"a": 995})).stdout


def test_a_peak_that_moved_to_another_phase_is_said_to(gate):
    gate.record(report(process({"cpu": device({"a": 100}, peak_phase="backward")})))
    now = report(process({"cpu": device({"b": 200}, peak_phase="optimizer")}))
    assert "from backward to optimizer" in gate.check(now, status=1).stdout


def test_each_rank_is_judged_by_itself(gate):
    gate.record(ranks(9000, 1000))
    result = gate.verdict(ranks(8000, 1100), status=1)
    assert {peak["process"]: peak["verdict"] for peak in result["peaks"]} == {"rank 0": "dropped", "rank 1": "failed"}


def test_ranks_that_changed_alike_are_explained_once(gate):
    gate.record(ranks(*[1000] * 64))
    text = gate.check(ranks(*[2000] * 64), status=1).stdout
    assert text.count("a = torch.empty") == 1
    assert "64 peaks too high" in text


def test_processes_are_matched_whatever_their_pids_and_order(gate):
    def run(*programs):
        entries = enumerate(programs, 10)
        return report(
            *(
                process({"cpu": device({"a": n})}, pid=pid, command=["python", "-u", f"/x/{name}"])
                for pid, (name, n) in entries
            )
        )

    gate.record(run(("prepare.py", 100), ("train.py", 300), ("train.py", 200)))
    assert list(gate.stored()["processes"]) == ["prepare.py", "train.py", "train.py #2"]
    gate.check(run(("train.py", 200), ("train.py", 300), ("prepare.py", 100)), "--tolerance", "0")
    gate.check(run(("train.py", 100), ("train.py", 300), ("prepare.py", 200)), status=1)


def test_a_device_that_the_baseline_lacks_is_a_rise_from_nothing(gate):
    gate.record(cpu_report({"a": 100}))
    result = gate.verdict(report(process({"cpu": device({"a": 100}), "cuda:0": device({"b": 512})})), status=1)
    assert changes(result) == [("b", 0, 512)]


def test_limits_hold_for_all_devices_or_for_one(gate):
    run = report(process({"cpu": device({"a": 4096}), "cuda:0": device({"b": 1024}, reserved_peak_bytes=2048)}))
    gate.limit(run, "--max-peak", "4KiB")
    assert "a = torch.empty" in gate.limit(run, "--max-peak", "4095", status=1).stdout
    gate.limit(run, "--max-peak", "cuda:0=1KiB")
    gate.limit(run, "--max-peak", "cuda:0=1023", status=1)
    gate.limit(run, "--max-peak", "cpu=4KiB", "--max-peak", "1KiB")
    gate.limit(run, "--max-reserved", "2KiB")
    assert "Reserved memory is 2.00 KiB" in gate.limit(run, "--max-reserved", "cuda:0=2047", status=1).stdout


@pytest.mark.parametrize(
    "flags, reason",
    [
        ([], "No limit was given"),
        (["--tolerance", "5%"], "No limit was given"),
        (["--max-peak", "cuda:0=1GiB"], "no peak on cuda:0"),
        (["--max-reserved", "1GiB"], "no reserved memory"),
        (["--baseline", "absent.json"], "absent.json: the baseline is missing"),
        (["--update"], "--update needs --baseline"),
        (["--max-peak", "lots"], "--max-peak: 'lots'"),
        (["--max-peak", "1GiB", "--tolerance", "0.01"], "--tolerance: '0.01'"),
    ],
)
def test_a_check_with_nothing_to_hold_the_run_to_is_status_2(gate, flags, reason):
    assert reason in gate.limit(cpu_report({"a": 1}), *flags, status=2).stderr


BOTH = {"cpu": device({"a": 100}), "cuda:0": device({"b": 100})}
UNJUDGEABLE = {
    "It was cut": report(process(BOTH), complete=False, problems=["It was cut."]),
    "exited with status 3": report(process(BOTH, exit_status=3)),
    "did not reach its exit": report(process(BOTH, exit_status=None)),
    "No allocation was recorded": report(process({})),
    "absent from this run: main, cuda:0": cpu_report({"a": 100}),
    "absent from this run: main, cpu": report(process(BOTH, rank=0)),
}


@pytest.mark.parametrize("reason", UNJUDGEABLE)
def test_what_cannot_be_judged_neither_passes_nor_becomes_the_baseline(gate, reason):
    gate.record(report(process(BOTH)))
    before = gate.baseline.read_bytes()
    result = gate.verdict(UNJUDGEABLE[reason], status=2)
    assert result["passed"] is False and reason in " ".join(result["reasons"])
    assert reason in gate.record(UNJUDGEABLE[reason], status=2).stderr
    assert gate.baseline.read_bytes() == before


def test_a_process_under_another_name_is_not_blamed_for_a_rise(gate):
    gate.record(ranks(100))
    assert [peak["verdict"] for peak in gate.verdict(cpu_report({"a": 100}), status=2)["peaks"]] == ["new", "unjudged"]


def test_prune_drops_what_the_run_lacks(gate):
    gate.record(ranks(100, 100))
    gate.record(ranks(100), "--prune")
    assert list(gate.stored()["processes"]) == ["rank 0"]


def test_a_new_oom_is_status_1_even_if_it_ended_the_run(gate):
    gate.record(cpu_report({"a": 100}, ooms=[oom("search")]))
    gate.check(cpu_report({"a": 100}, ooms=[oom("search")]))
    gate.check(cpu_report({"a": 100}, ooms=[oom("search"), oom("other")]), status=1)
    crashed = process({"cpu": device({"a": 50})}, exit_status=1)
    assert "other = torch.empty" in gate.check(report(crashed, ooms=[oom("other")]), status=1).stdout
    gate.check(report(crashed, ooms=[oom("search")]), status=2)
    gate.record(report(crashed, ooms=[oom("other")]), status=2)
    gate.limit(report(crashed, ooms=[oom("other")]), "--max-peak", "1GiB", status=1)


def test_a_leak_fails_until_the_baseline_has_it(gate):
    gate.record(cpu_report({"a": 100}))
    leaking = cpu_report({"a": 100}, findings=[leak("history")])
    assert "history piles up." in gate.check(leaking, status=1).stdout
    assert "history piles up." in gate.record(leaking).stdout
    gate.check(leaking)
    gate.check(cpu_report({"a": 100}, findings=[leak("history"), leak("cache")]), status=1)


def test_growth_outside_tensors_is_shown_and_not_gated(gate):
    gate.record(cpu_report({"a": 100}))
    finding = {"kind": "outside_tensors", "bytes_per_step": 9, "site": None, "message": "The heap grows."}
    assert "The heap grows." in gate.check(cpu_report({"a": 100}, findings=[finding])).stdout


def loader(received, worker):
    gated = device({"a": 1000})
    main = device({"a": 1000, "batch": received}, gated_peak_bytes=1000, gated_peak_sites=gated["peak_sites"])
    return report(process({"cpu": main}), process({"cpu": device({"w": worker})}, role="worker", pid=2, parent_pid=1))


def test_received_batches_and_workers_are_shown_and_gated_only_on_request(gate):
    gate.record(loader(100, 200))
    text = gate.check(loader(300, 700), "--tolerance", "0").stdout
    assert "300 B" in text and "700 B" in text
    for flag, regressed in (("--include-shared", loader(300, 200)), ("--include-workers", loader(100, 700))):
        assert "other settings" in gate.check(regressed, flag, status=2).stderr
        gate.record(loader(100, 200), flag)
        gate.check(loader(100, 200))
        gate.check(regressed, status=1)


def test_policy_in_the_file_applies_survives_update_and_yields_to_flags(gate):
    gate.record(cpu_report({"a": 1000}), "--tolerance", "10%")
    edited = gate.stored()
    edited["policy"]["max_peak"] = "cpu=2KiB"
    gate.baseline.write_text(json.dumps(edited))
    gate.record(cpu_report({"a": 2000}))
    assert gate.stored()["policy"] == {"max_peak": ["cpu=2KiB"], "tolerance": "10%"}
    gate.check(cpu_report({"a": 2048}))
    gate.check(cpu_report({"a": 2048}), "--tolerance", "1%", status=1)
    gate.check(cpu_report({"a": 2049}), status=1)
    gate.check(cpu_report({"a": 2049}), "--max-peak", "cpu=1MiB")
    gate.record(cpu_report({"a": 2049}), status=1)
    assert gate.stored()["processes"]["main"]["cpu"]["peak_bytes"] == 2000


def test_another_torch_or_thread_count_is_pointed_out(gate):
    def run(torch, threads):
        return report(process({"cpu": device({"a": 1})}, torch=torch, facts={"threads": str(threads)}))

    gate.record(run("2.5.1", 4))
    assert gate.verdict(run("2.5.1", 4))["notes"] == []
    text = gate.check(run("2.6.0", 8)).stdout
    assert "2.5.1 before, 2.6.0 now" in text and "4 before, 8 now" in text


def test_a_region_is_gated_though_the_process_peak_is_level(gate):
    def run(*regions):
        return cpu_report({"a": 9000}, regions=regions)

    gate.record(run(region("eval", {"e": 100})))
    (failed,) = gate.verdict(run(region("eval", {"e": 100, "extra": 50})), status=1)["regions"]
    assert (failed["name"], changes(failed)) == ("eval", [("extra", 0, 50)])
    assert "region save" in gate.check(run(region("eval", {"e": 100}), region("save", {"s": 5}))).stdout
    assert "region eval" in gate.check(run(), status=2).stderr


def test_regions_are_neither_passed_nor_recorded_once_the_size_cap_dropped_spans(gate):
    def run(dropped):
        main = process({"cpu": device({"a": 9000})}, dropped_events=dropped)
        return report(main, regions=[region("eval", {"e": 100})])

    gate.record(run(0))
    for flags in ([], ["--regions-only"], ["--update"]):
        assert "MEMTRACE_MAX_SIZE" in gate.check(run(5), *flags, status=2).stderr
    gate.record(run(5), "--prune")
    assert gate.stored()["regions"] == {}
    assert "Not gated: the regions" in gate.check(run(5)).stdout


def test_regions_only_judges_the_regions_that_ran_and_keeps_the_rest(gate):
    def run(*regions):
        return report(process({}, exit_status=None), complete=False, regions=regions)

    gate.record(run(region("one", {"a": 100}), region("two", {"b": 100}), region("idle", {})), "--regions-only")
    gate.check(run(region("one", {"a": 100})), "--regions-only")
    gate.check(run(region("idle", {"c": 1})), "--regions-only", status=1)
    gate.check(run(), "--regions-only", status=2)
    gate.check(cpu_report({"a": 1}), status=2)
    gate.record(run(region("one", {"a": 500})), "--regions-only")
    assert {name: entry["cpu"]["peak_bytes"] for name, entry in gate.stored()["regions"].items()} == {
        "one": 500,
        "two": 100,
        "idle": 0,
    }
    gate.record(run(region("one", {"a": 500})), "--regions-only", "--prune")
    assert list(gate.stored()["regions"]) == ["one"]


def test_diff_lists_the_largest_change_first_and_never_judges(gate):
    old = gate.save(cpu_report({"same": 5, "shrunk": 900, "grown": 10}), "old.json")
    new = gate.save(cpu_report({"same": 5, "shrunk": 100, "grown": 30, "added": 9000}, complete=False), "new.json")
    result = json.loads(memtrace("diff", old, new, "--json").stdout)
    assert changes(result) == [("added", 0, 9000), ("grown", 10, 30), ("shrunk", 900, 100)]
    text = memtrace("diff", old, new).stdout
    assert text.index("added =") < text.index("shrunk =") < text.index("grown =")
    assert "New run: The trace is incomplete" in text
    assert json.loads(memtrace("diff", old, old, "--json").stdout)["changes"] == []
