"""Reads a run, or a saved report, into typed objects."""

from __future__ import annotations

import gzip
import json
import os
import zlib
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from memtrace import _command
from memtrace._errors import MemtraceError
from memtrace._model import Report

_FORMAT = "memtrace-report"
_VERSION = 1


def load(
    path: str | os.PathLike[str] = "memtrace-out",
    *more: str | os.PathLike[str],
    own: Iterable[str] = (),
    not_own: Iterable[str] = (),
) -> Report:
    """The report on a trace file, a run's folder, the newest run in a folder, or the output of ``report --json``.

    Several traces or folders are merged. `own` and `not_own` are the command's ``--own`` and ``--not-own``. Raises
    `MemtraceError`, with the file and the cause, for what cannot be read.
    """
    paths = [Path(each).expanduser().absolute() for each in (path, *more)]
    flags = [f"--own={name}" for name in _names(own)] + [f"--not-own={name}" for name in _names(not_own)]
    document = None if more else _saved_report(paths[0])
    if document is None:
        document = json.loads(_command.run(["report", "--json", *flags, *map(str, paths)]))
    elif flags:
        raise MemtraceError(f"{path}: a saved report's sites are fixed; `own` and `not_own` need the run itself")
    if document.get("version") != _VERSION:
        raise MemtraceError(
            f"{path}: the report has version {document.get('version')!r}; this memtrace reads {_VERSION}"
        )
    try:
        return Report.from_json(document)
    except KeyError as error:
        raise MemtraceError(f"{path}: the report lacks the key {error}") from error
    except (AttributeError, TypeError, ValueError) as error:
        raise MemtraceError(f"{path}: the report has a value of the wrong type: {error}") from error


def _names(names: Iterable[str]) -> Iterable[str]:
    return [names] if isinstance(names, str) else names


def _saved_report(path: Path) -> dict[str, Any] | None:
    """None for anything but a saved report. The command then reads it, or says why it cannot."""
    try:
        content = path.read_bytes()
        if content.startswith(b"\x1f\x8b"):
            content = gzip.decompress(content)
    except (OSError, EOFError, zlib.error):
        return None
    if f'"{_FORMAT}"'.encode() not in content or b'"memtrace-trace"' in content:
        return None
    try:
        document = json.loads(content)
    except (ValueError, RecursionError) as error:
        raise MemtraceError(f"{path}: not valid JSON: {error}") from error
    return document if isinstance(document, dict) and document.get("format") == _FORMAT else None
