"""Measures each test in the process that runs it, and enforces ``max_memory``."""

from __future__ import annotations

import gc
import sys
from collections.abc import Generator
from typing import Any, NamedTuple, TypedDict

import pytest

from memtrace import _display
from memtrace._errors import MemtraceError
from memtrace._sizes import format_size, parse_size
from memtrace._span import Span

_PROBE_BYTES = 64


class Figures(TypedDict):
    """Travels on a test's report as its attribute ``memtrace``, in types that pytest-xdist can send."""

    name: str
    trace_prefix: str | None
    devices: dict[str, dict[str, int]]


class _Limit(NamedTuple):
    size: int
    device: str | None


class Meter:
    """Only the test's call is measured: a wider fixture is set up for whichever test happens to come first."""

    def __init__(self) -> None:
        self._spans: dict[pytest.Item, Span] = {}
        self._sees_torch = False

    def pytest_runtest_setup(self, item: pytest.Item) -> None:
        try:
            _limits(item)
        except (TypeError, ValueError) as error:
            raise pytest.fail.Exception(f"max_memory: {error}", pytrace=False) from None

    @pytest.hookimpl(hookwrapper=True, trylast=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Generator[None, None, None]:
        # When cycles are collected within the test, and with that its peak, must not depend on earlier tests.
        gc.collect()
        try:
            span = Span(_name(item))
        except MemtraceError as error:
            pytest.exit(f"--memtrace: {error}", pytest.ExitCode.USAGE_ERROR)
        yield
        span.end()
        self._spans[item] = span

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_makereport(self, item: pytest.Item, call: pytest.CallInfo[None]) -> Generator[None, Any, None]:
        span = self._spans.pop(item, None)
        if span is not None and call.excinfo is None and (failure := self._blindness(span) or _excess(item, span)):
            # As the call's own exception, so that xfail, reruns and JUnit treat it like any other failure.
            call.excinfo = pytest.CallInfo.from_call(lambda: pytest.fail(failure, pytrace=False), "call").excinfo
        outcome = yield
        if span is not None:
            devices = {device: peak._asdict() for device, peak in span.peaks.items()}
            outcome.get_result().memtrace = Figures(name=_name(item), trace_prefix=span.trace_prefix, devices=devices)

    def _blindness(self, span: Span) -> str | None:
        """Tells a test without tensors from a torch that the shim cannot see, so that 0 bytes can be believed."""
        self._sees_torch = self._sees_torch or any(peak.peak_bytes for peak in span.peaks.values())
        torch: Any = sys.modules.get("torch")
        if self._sees_torch or not isinstance(getattr(torch, "UntypedStorage", None), type):
            return None
        probe = Span("")
        torch.UntypedStorage(_PROBE_BYTES, device="cpu")
        probe.end()
        self._sees_torch = probe.peaks["cpu"].own_peak_bytes > 0
        return None if self._sees_torch else "memtrace does not see this torch's allocations; run `memtrace doctor`"


def _name(item: pytest.Item) -> str:
    """The node id, without the suffix that pytest-xdist adds under ``--dist loadgroup``."""
    if getattr(item.config.option, "loadgroup", False) and item.get_closest_marker("xdist_group"):
        return item.nodeid.rpartition("@")[0] or item.nodeid
    return item.nodeid


def _limit(size: object = None, *, device: object = None) -> _Limit:
    name = None if device is None else str(device)
    if name is not None and name not in ("cpu", "cuda") and not name.removeprefix("cuda:").isdecimal():
        raise ValueError(f"{device!r} is not a device such as cpu, cuda or cuda:0")
    return _Limit(parse_size(size), f"cuda:{name}" if name is not None and name.isdecimal() else name)


def _limits(item: pytest.Item) -> list[_Limit]:
    """Closest first: the function's, its class's, its module's."""
    return [_limit(*mark.args, **mark.kwargs) for mark in item.iter_markers("max_memory")]


def _excess(item: pytest.Item, span: Span) -> str | None:
    limits = _limits(item)
    lines = []
    for device, peak in span.peaks.items():
        limit = next((each.size for each in limits if each.device in (None, device, device.partition(":")[0])), None)
        if limit is None or peak.own_peak_bytes <= limit:
            continue
        lines.append(
            f"max_memory: needed {format_size(peak.own_peak_bytes)} on {device}, "
            f"{format_size(peak.own_peak_bytes - limit)} over the limit of {format_size(limit)}"
        )
        try:
            lines += _display.sites_text(span.sites(device, "own_sites"))
        except MemtraceError as error:
            lines.append(f"  The lines are unknown: {error}")
    return "\n".join(lines) or None
