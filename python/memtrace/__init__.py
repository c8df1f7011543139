"""Marks, measurements and reports of memtrace, the memory tracer for PyTorch.

Tracing needs none of this: ``memtrace run -- python train.py`` works on an unmodified script. ``step`` and ``region``
do nothing in a program that is not being traced, so they can stay in production code.

PYTEST_DONT_REWRITE: pytest would otherwise warn when this package was imported before it.
"""

from memtrace._command import get_include
from memtrace._errors import MemtraceError, NotTracingError
from memtrace._load import load
from memtrace._marks import is_tracing, region, step
from memtrace._measure import DeviceMeasurement, Measurement, measure
from memtrace._model import (
    Device,
    Finding,
    Module,
    Oom,
    Process,
    Region,
    RegionDevice,
    Report,
    Site,
    SiteBytes,
    Tensor,
    Via,
)

__all__ = [
    "Device",
    "DeviceMeasurement",
    "Finding",
    "Measurement",
    "MemtraceError",
    "Module",
    "NotTracingError",
    "Oom",
    "Process",
    "Region",
    "RegionDevice",
    "Report",
    "Site",
    "SiteBytes",
    "Tensor",
    "Via",
    "get_include",
    "is_tracing",
    "load",
    "measure",
    "region",
    "step",
]
