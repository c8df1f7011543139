"""Hands the tests' figures to ``memtrace check``, which holds every rule of the gate."""

from __future__ import annotations

import dataclasses
import json
import os
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pytest

from memtrace import _command
from memtrace._errors import MemtraceError
from memtrace.pytest_plugin._meter import Figures

_NO_TRACE = {
    "format": "memtrace-report",
    "version": 1,
    "complete": True,
    "problems": [],
    "steps": 0,
    "devices": {},
    "processes": [],
    "ooms": [],
    "findings": [],
}


@dataclasses.dataclass
class Verdict:
    failures: dict[str, str] = dataclasses.field(default_factory=dict)
    """Messages, by test."""
    lines: list[str] = dataclasses.field(default_factory=list)
    """For the summary."""
    judged: bool = True


class Baseline:
    def __init__(self, config: pytest.Config) -> None:
        self._name: str = config.option.memtrace_baseline
        self._update: bool = config.option.memtrace_update
        path = config.invocation_params.dir / os.path.expanduser(self._name)
        if not self._update and not path.exists():
            raise pytest.UsageError(f"the baseline {self._name} does not exist; make it with --memtrace-update")
        self._flags = [f"--baseline={path}"]
        if config.option.memtrace_tolerance is not None:
            self._flags.append(f"--tolerance={config.option.memtrace_tolerance}")
        self._flags += ["--update"] * self._update + ["--prune"] * config.option.memtrace_prune

    def judge(self, tests: Sequence[Figures]) -> Verdict:
        """Compares these tests with the baseline, or writes them to it."""
        if not tests:
            return Verdict(lines=[f"No test passed, so {self._name} was not used."])
        try:
            report = _report(tests)
            result = self._check(report)
        except MemtraceError as error:
            return Verdict(lines=[f"The baseline could not be used: {error}"], judged=False)
        if result["verdict"] == "unjudged":
            return Verdict(lines=["The baseline could not be used:", *result["reasons"]], judged=False)

        verdict = Verdict(lines=list(result["notes"]))
        figures = [device for region in report["regions"] for device in region["devices"].values()]
        if any(device["own_peak_bytes"] and not device["own_sites"] for device in figures):
            verdict.lines.append("Some tests' lines are no longer in the trace; raise MEMTRACE_MAX_SIZE to keep them.")
        if self._update:
            verdict.lines.append(f"Wrote {_tests(len(tests))} to {self._name}.")
        else:
            self._describe(result["regions"], len(tests), verdict)
        return verdict

    def _check(self, report: dict[str, Any]) -> Any:
        with tempfile.TemporaryDirectory(prefix="memtrace-") as folder:
            path = Path(folder, "tests.json")
            path.write_text(json.dumps(report), encoding="utf-8")
            output = _command.run(["check", str(path), "--regions-only", "--json", *self._flags], allowed=(0, 1, 2))
        return json.loads(output)

    def _describe(self, regions: Sequence[dict[str, Any]], count: int, verdict: Verdict) -> None:
        for region in regions:
            if not region["passed"]:
                earlier = verdict.failures.get(region["name"], "")
                verdict.failures[region["name"]] = f"{earlier}\n{region['message']}".strip()
        new = sorted({region["name"] for region in regions if region["verdict"] == "new"})
        dropped = {region["name"] for region in regions if region["verdict"] == "dropped"}
        verdict.lines.append(f"Compared {_tests(count - len(new))} with {self._name}: {len(verdict.failures)} over.")
        if dropped:
            verdict.lines.append(f"{_tests(len(dropped))} now below the baseline; keep that with --memtrace-update.")
        if new:
            names = ", ".join(new[:3]) + (", ..." if new[3:] else "")
            verdict.lines.append(f"{_tests(len(new))} not in the baseline, and not gated until an update: {names}")


def _tests(count: int) -> str:
    return f"{count} test{'' if count == 1 else 's'}"


def run_folders(tests: Sequence[Figures]) -> list[str]:
    return sorted({os.path.dirname(test["trace_prefix"]) for test in tests if test["trace_prefix"]})


def _report(tests: Sequence[Figures]) -> dict[str, Any]:
    """The run's report with the tests as its regions.

    Their figures are the shim's own, which stay exact when the size cap has dropped their part of the trace.
    """
    folders = run_folders(tests)
    report: dict[str, Any] = json.loads(_command.run(["report", "--json", *folders])) if folders else dict(_NO_TRACE)
    recorded = {region["name"]: region["devices"] for region in report.get("regions", ())}
    report["regions"] = []
    for process in report["processes"]:
        process["dropped_events"] = 0
    for test in tests:
        devices = {}
        for device, figures in test["devices"].items():
            traced = recorded.get(test["name"], {}).get(device, {})
            same = traced.get("own_peak_bytes") == figures["own_peak_bytes"] and traced["sites_exact"]
            # Which cards a process has touched depends on earlier tests.
            if device == "cpu" or figures["own_peak_bytes"]:
                devices[device] = {**figures, "own_sites": traced["own_sites"] if same else []}
        report["regions"].append({"name": test["name"], "count": 1, "devices": devices})
    return report
