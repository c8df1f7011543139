"""Checks includes and imports against the tables of layers in docs/architecture.md. scripts/lint runs it.

A table of layers starts with the columns "Layer" and "May use". A layer is one or more folders, files or patterns.
It may always use itself and format/. "May use" adds either "all above", which is every earlier row of its table, or the
paths that it lists, which must belong to earlier rows.
"""

from __future__ import annotations

import ast
import dataclasses
import fnmatch
import graphlib
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

PAGE = "docs/architecture.md"
SHARED = "format/"
PACKAGES = "python"
# These folders use the product and are no part of it.
UNLAYERED = ("tests", "bench", "examples", "scripts")
CPP = (".cc", ".h", ".c")


@dataclasses.dataclass
class Layer:
    paths: list[str]
    may_use: list[str]


def covers(patterns: Iterable[str], path: str) -> bool:
    return any(fnmatch.fnmatchcase(path, pattern + "*" * pattern.endswith("/")) for pattern in patterns)


def read_layers(root: Path) -> tuple[list[Layer], list[str]]:
    """The layers, and the faults of the tables themselves."""
    layers, faults = [Layer([SHARED], [SHARED])], []
    for table in re.findall(r"(?m)^\| Layer \| May use \|.*\n\|[-| ]+\n((?:\|.*\n)+)", (root / PAGE).read_text()):
        above: list[str] = []
        for row in table.splitlines():
            name, uses = row.split("|")[1:3]
            paths, listed = re.findall("`(.+?)`", name), re.findall("`(.+?)`", uses)
            faults += [f"{PAGE}: {path} is not above {paths[0]}" for path in listed if not covers(above, path)]
            layers.append(Layer(paths, [SHARED, *paths, *(above if "all above" in uses else listed)]))
            above += paths
    return layers, faults


def includes(root: Path, path: str) -> Iterator[tuple[int, str]]:
    """The line and the target of each include of one of the project's own files."""
    for number, line in enumerate((root / path).read_text(errors="replace").splitlines(), 1):
        if match := re.match(r'\s*#\s*include\s*["<](.+?)[">]', line):
            places = (os.path.relpath(folder / match[1], root) for folder in ((root / path).parent, root))
            if target := next((place for place in places if (root / place).is_file()), None):
                yield number, target


def imports(root: Path, path: str) -> Iterator[tuple[int, str]]:
    """The same for imports, wherever they stand: in a function, or under TYPE_CHECKING."""

    def file_of(*parts: str) -> str | None:
        stem = "/".join([PACKAGES, *parts])
        return next((name for name in (f"{stem}.py", f"{stem}/__init__.py") if (root / name).is_file()), None)

    package = Path(path).parts[1:-1]
    for node in ast.walk(ast.parse((root / path).read_bytes(), path)):
        if isinstance(node, ast.Import):
            targets = [file_of(*alias.name.split(".")) for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            start = package[: len(package) + 1 - node.level] if node.level else ()
            module = [*start, *(node.module.split(".") if node.module else [])]
            targets = [file_of(*module, alias.name) or file_of(*module) for alias in node.names]
        else:
            continue
        yield from ((node.lineno, target) for target in dict.fromkeys(targets) if target and target != path)


def faults(root: Path, files: Iterable[Path]) -> list[str]:
    """One line for each fault in `files`, which are relative to `root`."""
    layers, found = read_layers(root)
    for file in files:
        is_module = file.suffix == ".py" and file.parts[0] == PACKAGES
        if not is_module and (file.suffix not in CPP or file.parts[0] in (*UNLAYERED, "..")):
            continue
        path = file.as_posix()
        layer = next((layer for layer in layers if covers(layer.paths, path)), None)
        if layer is None:
            found.append(f"{path}: no layer holds this file: add a row for it to {PAGE}")
            continue
        for line, target in (imports if is_module else includes)(root, path):
            if not covers(layer.may_use, target):
                found.append(f"{path}:{line}: the layer {layer.paths[0]} may not use {target}: see {PAGE}")

    modules = [path.relative_to(root).as_posix() for path in sorted((root / PACKAGES).rglob("*.py"))]
    try:
        graphlib.TopologicalSorter({path: [target for _, target in imports(root, path)] for path in modules}).prepare()
    except graphlib.CycleError as error:
        found.append("these modules import each other: " + " -> ".join(reversed(error.args[1])))
    return found
