"""Collects every test's figures, gates them at the end of the session, and prints the highest."""

from __future__ import annotations

import os
import shlex
from collections.abc import Generator
from typing import Any

import pytest

from memtrace._display import printable
from memtrace._sizes import format_size
from memtrace.pytest_plugin._baseline import Baseline, Verdict, run_folders
from memtrace.pytest_plugin._meter import Figures


class Summary:
    def __init__(self, config: pytest.Config) -> None:
        if config.option.memtrace_top < 0:
            raise pytest.UsageError("--memtrace-top takes a number of tests, or 0 for all")
        self._config = config
        self._baseline = Baseline(config) if config.option.memtrace_baseline else None
        self._verdict = Verdict()
        self._figures: dict[str, Figures] = {}
        self._passed: dict[str, pytest.TestReport] = {}

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        figures: Figures | None = getattr(report, "memtrace", None)
        if figures is None:
            return
        self._figures[figures["name"]] = figures
        # A test that stopped early says nothing about what it needs.
        if report.passed:
            self._passed[figures["name"]] = report
        else:
            self._passed.pop(figures["name"], None)

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtestloop(self) -> Generator[None, Any, None]:
        outcome = yield
        if self._baseline is None or self._config.option.collectonly:
            return
        if outcome.excinfo is not None:
            self._verdict = Verdict(lines=["The session stopped early, so the baseline was not used."])
            return
        self._verdict = self._baseline.judge([self._figures[name] for name in sorted(self._passed)])
        for name, message in self._verdict.failures.items():
            self._fail(self._passed[name], message)

    def _fail(self, passed: pytest.TestReport, message: str) -> None:
        """Replaces a pass with a failure, which the terminal, ``--lf`` and JUnit then show as any other."""
        terminal = self._config.pluginmanager.get_plugin("terminalreporter")
        if terminal is not None and passed in terminal.stats.get("passed", ()):
            terminal.stats["passed"].remove(passed)
        test = (passed.nodeid, passed.location, passed.keywords)
        self._config.hook.pytest_runtest_logreport(report=pytest.TestReport(*test, "failed", message, "call"))
        self._config.hook.pytest_runtest_logreport(report=pytest.TestReport(*test, "passed", None, "teardown"))

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if not self._verdict.judged and session.exitstatus in (pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED):
            session.exitstatus = pytest.ExitCode.INTERRUPTED  # 2, as `memtrace check` gives when it cannot judge.

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        if self._figures or self._verdict.lines:
            terminalreporter.section("memtrace: highest tensor peaks")
            for line in (*self._highest(), *self._verdict.lines):
                terminalreporter.write_line(printable(line))

    def _highest(self) -> list[str]:
        peaks = sorted(
            (-figures["own_peak_bytes"], name, device)
            for name, test in self._figures.items()
            for device, figures in test["devices"].items()
            if figures["own_peak_bytes"]
        )
        shown = peaks[: self._config.option.memtrace_top or None]
        width = max((len(device) for _, _, device in shown), default=0)
        lines = [f"{format_size(-size):>10}  {device:{width}}  {name}" for size, name, device in shown]
        if len(shown) < len(peaks):
            lines.append(f"{len(peaks) - len(shown)} more with --memtrace-top=0")
        for folder in run_folders(list(self._figures.values())):
            nearby = os.path.relpath(folder, self._config.invocation_params.dir)
            lines.append(f"Lines and details: memtrace report {shlex.quote(min(folder, nearby, key=len))}")
        return lines if peaks else ["No test allocated a tensor."]
