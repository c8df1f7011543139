"""Hands the tests' figures to ``memtrace check``, which holds every rule of the gate."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import pytest

from memtrace import _command
from memtrace._errors import MemtraceError
from memtrace._span import Span
from memtrace.pytest_plugin._figures import Figures, run_folders

# What `memtrace check` gives when it cannot judge.
UNJUDGED = 2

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


class Conclusion(NamedTuple):
    lines: list[str]
    status: int = 0


class Baseline:
    def __init__(self, config: pytest.Config) -> None:
        options = config.option
        self._name: str = options.memtrace_baseline
        self._path = config.invocation_params.dir / os.path.expanduser(self._name)
        self._rules = [] if options.memtrace_tolerance is None else [f"--tolerance={options.memtrace_tolerance}"]
        self._updating = ["--update", *["--prune"] * options.memtrace_prune] if options.memtrace_update else []
        self._recorded: dict[str, dict[str, int]] = {}

    def look_up(self, names: Iterable[str]) -> None:
        """Learns what the file says of these tests, so that one that did not rise needs no call of its own."""
        if self._updating:
            return
        regions = [_region(name, {"cpu": 0}, _no_sites) for name in set(names)]
        for region in self._check(_NO_TRACE, regions, [f"--baseline={self._path}"])["regions"]:
            if region["old_bytes"] is not None:
                self._recorded.setdefault(region["name"], {})[region["device"]] = region["old_bytes"]

    def verify(self) -> None:
        """Raises `MemtraceError`, before any test has run, if the file or the tolerance cannot be used."""
        is_new = self._updating and not self._path.exists()
        flags = ["--max-peak=1"] if is_new else [f"--baseline={self._path}"]  # `check` needs something to judge by.
        result = self._check(_NO_TRACE, [_region("any test", {"cpu": 0}, _no_sites)], flags)
        if not result["regions"]:
            raise MemtraceError(_in_our_terms(" ".join(result["reasons"])))

    def excess(self, test: Figures, span: Span) -> str | None:
        """Why a test that has just ended fails, if it does. Only a failure costs a reading of the trace."""
        recorded = self._recorded.get(test["name"])
        if recorded is None or all(peak <= recorded.get(device, 0) for device, peak in test["peaks"].items()):
            return None
        if not (plain := self._faults(test, _no_sites)):
            return None
        try:
            return self._faults(test, lambda device: span.site_documents(device, "own_sites"))
        except MemtraceError as error:
            return f"{plain.splitlines()[0]}\nThe lines are unknown: {error}"

    def conclude(self, passed: Sequence[Figures], over: int) -> Conclusion:
        """Writes the tests that passed to the baseline, or says what else `check` has to say of them."""
        lines = [] if self._updating else [f"Compared with {self._name}: {_tests(over)} over, {len(passed)} not."]
        if not passed:
            return Conclusion(lines or [f"No test passed, so {self._name} was not written."])
        try:
            folders = run_folders(passed)
            report = json.loads(_command.run(["report", "--json", *folders])) if folders else _NO_TRACE
            regions = _with_recorded_sites(passed, report)
            result = self._check(report, regions, [f"--baseline={self._path}", *self._updating])
        except MemtraceError as error:
            return Conclusion([f"{self._name} could not be used: {error}"], UNJUDGED)

        notes = [_in_our_terms(note) for note in result["notes"]]
        if result["verdict"] == "unjudged":
            return Conclusion([f"{self._name} could not be used:", *map(_in_our_terms, result["reasons"])], UNJUDGED)
        if not result["passed"]:
            names = [region["name"] for region in result["regions"] if region["verdict"] == "failed"]
            lines = [f"Over what {self._name} allows: {', '.join(names)}", *_messages(result).splitlines()]
            return Conclusion(lines + notes, pytest.ExitCode.TESTS_FAILED)
        devices = [device for region in regions for device in region["devices"].values()]
        if self._updating and any(device["own_peak_bytes"] and not device["own_sites"] for device in devices):
            notes.append("Some tests' lines are no longer in the trace; raise MEMTRACE_MAX_SIZE to record them.")
        return Conclusion(lines + notes)

    def _faults(self, test: Figures, sites: Callable[[str], list[Any]]) -> str:
        region = _region(test["name"], test["peaks"], sites)
        return _messages(self._check(_NO_TRACE, [region], [f"--baseline={self._path}"]))

    def _check(self, report: dict[str, Any], regions: list[dict[str, Any]], flags: list[str]) -> Any:
        arguments = ["check", "/dev/stdin", "--regions-only", "--json", *self._rules, *flags]
        # The tests' figures are exact whatever the size cap dropped.
        processes = [{**process, "dropped_events": 0} for process in report["processes"]]
        document = json.dumps({**report, "processes": processes, "regions": regions}).encode()
        try:
            return json.loads(_command.run(arguments, allowed=(0, 1, UNJUDGED), given=document))
        except MemtraceError as error:
            raise MemtraceError(_in_our_terms(str(error))) from error


def _tests(count: int) -> str:
    return f"{count} test{'' if count == 1 else 's'}"


def _in_our_terms(sentence: str) -> str:
    """The command's advice names its own flags."""
    return re.sub(r"(?<!\S)--(update|prune|tolerance)\b", r"--memtrace-\1", sentence)


def _messages(result: Any) -> str:
    failed = [region for region in result["regions"] if region["verdict"] == "failed"]
    return "\n".join(f"baseline, {region['device']}: {region['message'].strip()}" for region in failed)


def _no_sites(device: str) -> list[Any]:
    return []


def _region(name: str, peaks: dict[str, int], sites: Callable[[str], list[Any]]) -> dict[str, Any]:
    """A test as a region of a JSON report."""
    devices = {
        device: {"own_peak_bytes": peak, "own_sites": sites(device) if peak else []} for device, peak in peaks.items()
    }
    return {"name": name, "count": 1, "devices": devices}


def _with_recorded_sites(tests: Sequence[Figures], report: dict[str, Any]) -> list[dict[str, Any]]:
    """The figures are the shim's own, which stay exact when the size cap has dropped their part of the trace."""
    recorded = {region["name"]: region["devices"] for region in report.get("regions", ())}

    def region(test: Figures) -> dict[str, Any]:
        def sites(device: str) -> list[Any]:
            traced = recorded.get(test["name"], {}).get(device, {})
            same = traced.get("own_peak_bytes") == test["peaks"][device] and traced["sites_exact"]
            return list(traced["own_sites"]) if same else []

        return _region(test["name"], test["peaks"], sites)

    return [region(test) for test in tests]
