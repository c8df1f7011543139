"""Builds the C++ programs in programs/ against the traced Python's own torch, whose headers are slow to compile."""

import functools
import hashlib
import os
from pathlib import Path

from harness import CACHE, PROGRAMS, PYTHON, execute


@functools.cache
def torch_folder():
    probe = "import importlib.util; print(importlib.util.find_spec('torch').submodule_search_locations[0])"
    return Path(execute([PYTHON, "-c", probe]).stdout.strip()).resolve()


@functools.cache
def build(name, *flags):
    """The path of programs/NAME.cc, compiled with `flags` and linked to libc10."""
    source, torch = PROGRAMS / f"{name}.cc", torch_folder()
    c10 = (torch / "lib" / "libc10.so").resolve()
    library = c10.read_bytes()
    flags = [
        "-std=c++20",
        "-O1",
        "-pthread",
        f"-D_GLIBCXX_USE_CXX11_ABI={int(b'torchCheckFailEPKcS2_jRKNSt7__cxx11' in library)}",
        f"-DHAS_COPY_DATA={int(b'is_simple_data_ptr' in library)}",
        f"-isystem{torch / 'include'}",
        f"-isystem{c10.parents[1] / 'include'}",  # conda's place for them
        f"-L{c10.parent}",
        f"-Wl,-rpath,{c10.parent},--allow-shlib-undefined",
        *flags,
        "-lc10",
    ]
    key = hashlib.sha256(source.read_bytes() + library + repr(flags).encode()).hexdigest()[:16]
    binary = CACHE / "programs" / key / name
    if not binary.exists():
        binary.parent.mkdir(parents=True, exist_ok=True)
        draft = binary.with_suffix(f".{os.getpid()}")
        execute([os.environ.get("CXX", "c++"), source, "-o", draft, *flags])
        draft.rename(binary)
    return binary


def churn(count=100):
    """A command that holds one block of 4096 bytes and allocates `count` of 64 in turn. It starts in milliseconds."""
    return [build("c10_user"), "churn", count]


def extension(name, *flags):
    """As `build`, for a shared library."""
    return build(name, "-shared", "-fPIC", *flags)
