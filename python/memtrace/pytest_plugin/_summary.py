"""Collects every test's figures, updates the baseline at the end of the session, and prints the highest."""

from __future__ import annotations

import os
import shlex
from collections.abc import Generator
from typing import Any

import pytest

from memtrace._display import printable
from memtrace._sizes import format_size
from memtrace.pytest_plugin._baseline import Baseline, Conclusion
from memtrace.pytest_plugin._figures import Figures, run_folders


class Summary:
    def __init__(self, config: pytest.Config, baseline: Baseline | None) -> None:
        self._config = config
        self._baseline = baseline
        self._conclusion = Conclusion([])
        self._figures: dict[str, Figures] = {}
        self._passed: set[str] = set()

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        figures: Figures | None = getattr(report, "memtrace", None)
        if figures is None:
            return
        self._figures[figures["name"]] = figures
        # A test that stopped early says nothing about what it needs.
        if report.passed:
            self._passed.add(figures["name"])
        else:
            self._passed.discard(figures["name"])

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtestloop(self) -> Generator[None, Any, None]:
        outcome = yield
        if self._baseline is None or self._config.option.collectonly:
            return
        if outcome.excinfo is None:
            over = sum(figures["over_baseline"] for figures in self._figures.values())
            self._conclusion = self._baseline.conclude([self._figures[name] for name in sorted(self._passed)], over)
        elif self._config.option.memtrace_update:
            self._conclusion = Conclusion(["The session stopped early, so the baseline was not written."])

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if session.exitstatus in (pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED):
            session.exitstatus = max(session.exitstatus, self._conclusion.status)

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        if self._figures or self._conclusion.lines:
            terminalreporter.section("memtrace: highest tensor peaks")
            for line in (*self._highest(), *self._conclusion.lines):
                terminalreporter.write_line(printable(line))

    def _highest(self) -> list[str]:
        peaks = sorted(
            (-size, name, device)
            for name, test in self._figures.items()
            for device, size in test["peaks"].items()
            if size
        )
        shown = peaks[: self._config.option.memtrace_top or None]
        width = max((len(device) for _, _, device in shown), default=0)
        lines = [f"{format_size(-size):>10}  {device:{width}}  {name}" for size, name, device in shown]
        if len(shown) < len(peaks):
            lines.append(f"{len(peaks) - len(shown)} more with --memtrace-top=0")
        for folder in run_folders(self._figures.values()):
            nearby = os.path.relpath(folder, self._config.invocation_params.dir)
            lines.append(f"Lines and details: memtrace report {shlex.quote(min(folder, nearby, key=len))}")
        return lines if peaks else ["No test allocated a tensor."]
