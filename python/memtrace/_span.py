"""One measured span. Its figures come from the shim at once, and its sites from the trace when they are asked for."""

from __future__ import annotations

import functools
import glob
import json
from typing import Any, Literal

from memtrace import _command, _shim
from memtrace._errors import MemtraceError, NotTracingError
from memtrace._model import SiteBytes

_Peak = Literal["peak_sites", "own_sites"]


class Span:
    """Begins when it is made."""

    def __init__(self, name: str) -> None:
        self._number = _shim.begin_span(name)
        if self._number == 0:
            raise NotTracingError("memtrace's library is loaded but records nothing here; run `memtrace doctor`")
        self.peaks: dict[str, _shim.Peak] = {}
        self.trace_prefix: str | None = None

    def end(self) -> None:
        self.peaks = _shim.end_measured_span(self._number)
        self.trace_prefix = _shim.trace_prefix()

    def sites(self, device: str, key: _Peak) -> list[SiteBytes]:
        return [SiteBytes.from_json(site) for site in self.site_documents(device, key)]

    def site_documents(self, device: str, key: _Peak) -> list[Any]:
        """The sites as the command's JSON has them."""
        recorded = self._recorded.get(device)
        if recorded is None or not recorded["sites_exact"]:
            raise MemtraceError("the trace no longer holds this span's allocations; raise MEMTRACE_MAX_SIZE")
        return list(recorded[key])

    @functools.cached_property
    def _recorded(self) -> dict[str, Any]:
        files = sorted(glob.glob(glob.escape(self.trace_prefix) + ".[0-9]*.json")) if self.trace_prefix else []
        if not files:
            raise MemtraceError("this process has no trace to take sites from; see memtrace's warning on stderr")
        spans = json.loads(_command.run(["spans", "--number", str(self._number), *files]))["spans"]
        return spans[0]["devices"] if spans else {}
