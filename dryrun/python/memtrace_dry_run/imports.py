"""Calls a function as soon as the job has imported a module, and makes the imports that forks can share."""

from __future__ import annotations

import gc
import importlib
import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

_waiting: dict[str, list[Callable[[ModuleType], None]]] = {}


def _call_waiting(name: str, module: ModuleType) -> None:
    for function in _waiting.pop(name, ()):
        function(module)


class _AfterImport:
    """A finder that leaves the finding to the others, and adds a step to the loader that they chose."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name not in _waiting:
            return None
        others = (finder for finder in sys.meta_path if finder is not self and hasattr(finder, "find_spec"))
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in others)), None)
        if spec is None or spec.loader is None:
            return spec
        loader: Any = spec.loader
        execute: Callable[[ModuleType], None] = loader.exec_module

        def execute_and_call(module: ModuleType) -> None:
            execute(module)
            if module.__name__ == name:
                _call_waiting(name, module)

        loader.exec_module = execute_and_call
        return spec


sys.meta_path.insert(0, _AfterImport())


class _HalfRun(ModuleSpec):
    """For a module that is still being imported. The import system clears `_initializing` when it has finished."""

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value)
        if name == "_initializing" and not value and self.name in sys.modules:
            _call_waiting(self.name, sys.modules[self.name])


def after(name: str, function: Callable[[ModuleType], None]) -> None:
    if name in sys.modules and name not in _waiting:
        spec: Any = getattr(sys.modules[name], "__spec__", None)
        if not getattr(spec, "_initializing", False):
            function(sys.modules[name])
            return
        spec.__class__ = _HalfRun
    _waiting.setdefault(name, []).append(function)


def prepare_for_forks(runs_the_job: bool = True) -> None:
    """Does once what each trial or rank would otherwise repeat. A fork that only replays requests needs less."""
    if runs_the_job:
        importlib.import_module("torch._dynamo")  # Every optimizer imports it.
        importlib.import_module(".values.operators", __package__).start()
    gc.collect()  # The imports have made a full collection due.
