"""What PyTorch's allocators do besides plain training: graphs, running out of memory, and the other backends."""

from __future__ import annotations

from gpu_check.checks import MIB
from gpu_check.outcomes import Passed, expect, require
from gpu_check.trial import Trial, is_at, place_of


def graph(trial: Trial) -> Passed:
    figures, report = trial.traced("graph")
    require(figures["same"], "the replayed graph's result differs from the eager one")
    expect("problems", report["problems"], [])
    return Passed("captured and replayed")


def oom(trial: Trial, way: str) -> Passed:
    figures, report = trial.traced("oom", way)
    expect("verdicts", [each["verdict"] for each in report["ooms"]], [way])
    (found,), (segments,) = report["ooms"], figures["snapshots"]
    require(is_at(found["site"], "asks"), f"the request is put at {found['site']}")
    free = sum(segment["total_size"] - sum(size for _, size in segment["blocks"]) for segment in segments)
    expect("free bytes in segments", found["segments"]["free_bytes"], free)
    named = found["segments"]["pinning_sites"] if way == "fragmented" else report["devices"]["cuda:0"]["peak_sites"]
    require(is_at(named[0]["site"], way), f"the blame is put on {named[0]['site']}")
    require("{}:{}".format(*place_of(way)) in found["advice"], f"the advice names another line: {found['advice']}")
    return Passed(found["explanation"])


def other(trial: Trial, env: dict[str, str]) -> Passed:
    usage = trial.traced("three_tensors", env=env)[1]["devices"].get("cuda:0", {})
    expect("the peak and the allocations", [usage.get("peak_bytes"), usage.get("allocations")], [8 * MIB, 3])
    return Passed("the peak is exact")
