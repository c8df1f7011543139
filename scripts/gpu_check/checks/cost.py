"""What tracing costs on a card. Once anyone subscribes to CUPTI, it may slow down every kernel launch."""

from __future__ import annotations

from statistics import median

from gpu_check.outcomes import Figures, Passed
from gpu_check.trial import Trial

# Processes differ more than repeats in one process do, so the ways take turns.
ROUNDS = 3


def overhead(trial: Trial) -> Passed:
    rounds: dict[str, list[Figures]] = {"bare": [], "memtrace": [], "without_cupti": []}
    for _ in range(ROUNDS):
        rounds["bare"].append(trial.bare("timed", "with-history"))
        rounds["memtrace"].append(trial.preloaded("timed")[0])
        rounds["without_cupti"].append(trial.preloaded("timed", env={"MEMTRACE_CUPTI": "0"})[0])
    launch = {way: median(each["launch_seconds"] for each in found) * 1e9 for way, found in rounds.items()}
    step = {way: median(each["step_seconds"] for each in found) for way, found in rounds.items()}
    history = median(each["step_seconds_with_history"] for each in rounds["bare"])
    return Passed(
        f"CUPTI changes a kernel launch of {launch['bare']:.0f} ns by "
        f"{launch['memtrace'] - launch['without_cupti']:+.0f} ns; a step takes {step['memtrace'] / step['bare']:.2f} "
        f"times as long with memtrace, {step['without_cupti'] / step['bare']:.2f} without CUPTI, and "
        f"{history / step['bare']:.2f} with _record_memory_history",
        dict(rounds),
    )
