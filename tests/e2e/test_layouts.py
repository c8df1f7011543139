"""The shim includes no header of CPython or PyTorch. Here the compiler compares what it declares with the real ones."""

import os
import re
from pathlib import Path

import pytest

from harness import PROGRAMS, PYTHON, ROOT, execute, versions

pytestmark = pytest.mark.matrix

CXX = [os.environ.get("CXX", "c++"), "-std=c++20", "-w", f"-I{ROOT}"]


def ask_python(expression):
    return execute([PYTHON, "-c", f"import importlib.util, sysconfig; print({expression})"]).stdout.strip()


def test_python_offsets_are_those_of_its_headers(tmp_path):
    headers = ask_python("sysconfig.get_path('include')")
    execute([os.environ.get("CC", "cc"), f"-I{headers}", PROGRAMS / "python_layout.c", "-o", tmp_path / "probe"])
    facts = [line.split() for line in execute([tmp_path / "probe"]).stdout.splitlines()]
    assert len(facts) >= 17
    _, minor = versions()["python"]
    (tmp_path / "check.cc").write_text(
        '#include <algorithm>\n#include "shim/abi/object_layout.h"\nusing namespace memtrace::shim;\n'
        f"constexpr auto layout = *std::ranges::find(kPythonLayouts, {minor}, &PythonLayout::minor);\n"
        + "".join(f"static_assert(({name}) == {value});\n" for name, value in facts)
    )
    execute([*CXX, "-fsyntax-only", tmp_path / "check.cc"])


def test_torch_layouts_are_those_of_its_headers():
    torch = Path(ask_python("importlib.util.find_spec('torch').submodule_search_locations[0]"))
    c10 = (torch / "lib" / "libc10.so").resolve()
    has_is_simple = b"is_simple_data_ptr" in c10.read_bytes()
    folders = [torch / "include", c10.parents[1] / "include"]
    flags = ["-fno-access-control", f"-DHAS_IS_SIMPLE={int(has_is_simple)}", *(f"-isystem{path}" for path in folders)]
    assembly = execute([*CXX, *flags, "-S", "-o-", PROGRAMS / "torch_layout.cc"]).stdout
    slots = re.findall(r"^slot_(\w+):\s+\.quad\s+(\d+)\s+\.quad\s+0\s+\.quad\s+(\d+)", assembly, re.MULTILINE)
    assert len(slots) == 2 + has_is_simple
    assert [name for name, real, declared in slots if real != declared] == []
