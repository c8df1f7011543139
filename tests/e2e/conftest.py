"""Fixtures that let tests share a run: importing torch costs more than most of them."""

import fcntl
import os
import pickle
import shutil

import pytest

pytest.register_assert_rewrite("harness")

import harness  # noqa: E402


def pytest_addoption(parser):
    parser.addoption("--slow", action="store_true", help="also run the full-size tests")


def pytest_collection_modifyitems(config, items):
    if not config.getoption("--slow"):
        config.hook.pytest_deselected(items=[item for item in items if item.get_closest_marker("slow")])
        items[:] = [item for item in items if not item.get_closest_marker("slow")]


@pytest.fixture(scope="session")
def once(tmp_path_factory):
    """`once(name, make)` calls `make(folder)` once for all tests and xdist workers, and returns what it returned."""
    base = tmp_path_factory.getbasetemp()
    shared = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "once"
    shared.mkdir(exist_ok=True)

    def get(name, make):
        folder, saved = shared / name, shared / f"{name}.pickle"
        with open(shared / f"{name}.lock", "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not saved.exists():
                shutil.rmtree(folder, ignore_errors=True)
                folder.mkdir()
                saved.write_bytes(pickle.dumps(make(folder)))
            return pickle.loads(saved.read_bytes())

    return get


@pytest.fixture(scope="session")
def case_run(once):
    """`case_run(name, fixed=False)` is the traced run of a script in tests/cases. Leave its folder as it is."""

    def get(name, fixed=False):
        flags = ["--fixed"] * fixed
        script = harness.CASES / f"{name}.py"
        return once("".join([name, *flags]), lambda folder: harness.trace(folder, script, *flags))

    return get
