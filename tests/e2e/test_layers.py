"""The lint holds includes and imports to the tables of layers in docs/architecture.md."""

import shutil
import sys

import pytest

from harness import ROOT, execute


@pytest.fixture
def project(tmp_path):
    for folder in ("format", "shim", "cuda", "dryrun", "python", "scripts", "docs"):
        shutil.copytree(ROOT / folder, tmp_path / folder, ignore=shutil.ignore_patterns("__pycache__"))
    return tmp_path


def lint(project, status):
    return execute([sys.executable, project / "scripts" / "lint", "--only-layers"], status=status).stdout


def plant(project, path, line):
    file = project / path
    file.parent.mkdir(exist_ok=True)
    file.write_text(line + "\n" + (file.read_text() if file.exists() else ""))


def test_the_project_keeps_to_its_layers():
    assert "clean" in lint(ROOT, status=0)


def test_each_include_and_import_that_goes_the_wrong_way_is_named(project):
    stand_in = next((project / "dryrun").rglob("*.h")).relative_to(project)
    planted = {
        "shim/base/text.h": '#include "shim/trace/ledger.h"',
        "shim/trace/ledger.h": '#include "../stacks/python.h"',
        "shim/hooks/raw.cc": '#include "shim/core/tracer.h"',
        "shim/hooks/exit.cc": "#  include <cuda/abi.h>",
        "cuda/oom.cc": f'#include "{stand_in}"',
        "format/size.h": '#include "shim/base/text.h"',
        "python/memtrace/_sizes.py": "def late(): from . import _marks",
    }
    for path, line in planted.items():
        plant(project, path, line)
    named = [line.split(":1: the layer ")[0] for line in lint(project, status=1).splitlines() if "may not use" in line]
    assert sorted(named) == sorted(planted)


def test_a_cycle_inside_one_layer_of_python_fails(project):
    plant(project, "python/memtrace/pytest_plugin/_a.py", "from memtrace.pytest_plugin import _b")
    plant(project, "python/memtrace/pytest_plugin/_b.py", "import memtrace.pytest_plugin._a")
    assert "these modules import each other" in lint(project, status=1)


def test_a_folder_that_the_page_does_not_list_fails(project):
    plant(project, "shim/extra/new.h", "#pragma once")
    assert "shim/extra/new.h: no layer holds this file" in lint(project, status=1)


def test_the_order_comes_from_the_page(project):
    page = project / "docs" / "architecture.md"
    lines = page.read_text().splitlines(keepends=True)
    trace = next(i for i, line in enumerate(lines) if line.startswith("| `shim/trace/` |"))
    lines[trace], lines[trace + 1] = lines[trace + 1], lines[trace]
    page.write_text("".join(lines))
    assert "the layer shim/stacks/ may not use shim/trace/" in lint(project, status=1)
