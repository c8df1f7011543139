"""Measures a block of code from inside the traced program."""

from __future__ import annotations

import functools
import os
import re

from memtrace import _display
from memtrace._errors import MemtraceError, NotTracingError
from memtrace._marks import is_tracing
from memtrace._model import SiteBytes, sites_html
from memtrace._sizes import format_size
from memtrace._span import Span


class DeviceMeasurement:
    """What a measured block needed on one device."""

    def __init__(self, span: Span, device: str) -> None:
        self._span = span
        figures = span.peaks[device]
        self.device: str = device
        """``"cpu"``, ``"cuda:0"``, ..."""
        self.start_bytes: int = figures.start_bytes
        """Tensor storage alive when the block began."""
        self.peak_bytes: int = figures.peak_bytes - figures.start_bytes
        """The most that was alive during the block, above `start_bytes`."""
        self.own_peak_bytes: int = figures.own_peak_bytes
        """The most alive at once of what the block allocated. Above `peak_bytes` only if it freed older storage."""

    @functools.cached_property
    def sites(self) -> list[SiteBytes]:
        """The lines whose storage, allocated inside the block, was alive at the peak; largest first.

        The first use reads the trace. The figures above do not.
        """
        return self._span.sites(self.device, "peak_sites") if self.peak_bytes > 0 else []

    def __repr__(self) -> str:
        return f"<{self.device}: peak {format_size(self.peak_bytes)} above {format_size(self.start_bytes)}>"


class Measurement:
    """What `measure` returns. Its figures can be read once the ``with`` block has ended."""

    def __init__(self) -> None:
        self._pid = 0
        self._span: Span | None = None
        self._devices: dict[str, DeviceMeasurement] | None = None

    def __enter__(self) -> Measurement:
        if self._span is not None:
            raise MemtraceError("a measurement is used once; call memtrace.measure() again")
        self._pid = os.getpid()
        self._span = Span("")  # Reports leave out spans that have no name.
        return self

    def __exit__(self, *exception: object) -> None:
        if self._span is not None and self._pid == os.getpid():
            self._span.end()
            self._devices = {device: DeviceMeasurement(self._span, device) for device in self._span.peaks}

    @property
    def devices(self) -> dict[str, DeviceMeasurement]:
        """The CPU, and each card that held a tensor during the block."""
        if self._devices is None:
            raise MemtraceError("a measurement has figures only after its `with` block, in the process that began it")
        return self._devices

    def __getitem__(self, device: object) -> DeviceMeasurement:
        """By name or ``torch.device``. ``"cuda"`` is the card with the highest peak."""
        name = str(device)
        if name in self.devices:
            return self.devices[name]
        if not re.fullmatch(r"cuda(:\d+)?", name):
            raise KeyError(f"{name} is not a device such as cpu, cuda or cuda:0")
        cards = [each for each in self.devices.values() if each.device.startswith(f"{name}:")]
        if not cards:
            raise KeyError(f"{name} held no tensor during this block; these did: {', '.join(self.devices)}")
        return max(cards, key=lambda card: card.peak_bytes)

    @property
    def peak_bytes(self) -> int:
        """The peak above the starting level, on the device where that is highest."""
        return self._highest().peak_bytes

    @property
    def sites(self) -> list[SiteBytes]:
        """The sites of `peak_bytes`."""
        return self._highest().sites

    def _highest(self) -> DeviceMeasurement:
        return max(self.devices.values(), key=lambda device: device.peak_bytes)

    def __repr__(self) -> str:
        return f"Measurement({'not ended' if self._devices is None else ', '.join(map(repr, self._devices.values()))})"

    def _repr_html_(self) -> str | None:
        if self._devices is None:
            return None
        return "".join(
            _display.heading(f"{name}: peak {format_size(device.peak_bytes)} above {format_size(device.start_bytes)}")
            + sites_html(device.sites)
            for name, device in self._devices.items()
        )


def measure() -> Measurement:
    """Measures the tensor storage that a ``with`` block needs, on every thread of this process.

    Raises `NotTracingError` unless the program runs under memtrace.
    """
    if not is_tracing():
        raise NotTracingError(
            "memtrace.measure() needs the program to be traced: start it with `memtrace run -- python ...`, "
            "with LD_PRELOAD=$(memtrace lib), or with `pytest --memtrace`"
        )
    return Measurement()
