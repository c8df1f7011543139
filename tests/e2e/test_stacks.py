"""Each block carries the stack that Python itself gives, and a C++ one as MEMTRACE_NATIVE says."""

import json
import os

import pytest

import raw_trace
from harness import MIB, PROGRAMS, PYTHON, execute, trace

pytestmark = pytest.mark.matrix


@pytest.fixture(scope="module")
def run(once):
    return once("stacks", lambda folder: trace(folder, PROGRAMS / "stacks.py"))


@pytest.fixture(scope="module")
def process(run):
    return raw_trace.only_process(run)


def as_traced(text):
    return text.encode("utf-8", "surrogateescape").decode("utf-8", "backslashreplace")


def assert_pythons_stacks(run, process, sizes):
    stacks = run.printed["stacks"]
    for size in sizes:
        expected = [(as_traced(file), line, as_traced(function)) for file, line, function in stacks[str(size)]]
        (stack,) = {block.context.stack for block in process.sized(size)}
        assert [frame[:3] for frame in stack] == expected, size


@pytest.mark.parametrize(
    "sizes",
    [
        pytest.param([1001], id="recursion 5000 deep"),
        pytest.param([2001, 2002], id="generators"),
        pytest.param([3001, 3002], id="asyncio"),
        pytest.param([4001, 4002, 4003], id="constructors, comprehensions and callbacks from C"),
        pytest.param(range(6000, 6200), id="code objects that reuse an address"),
        pytest.param(range(7000, 7004), id="quotes, newlines, emoji and invalid UTF-8"),
    ],
)
def test_stacks_equal_pythons_own(run, process, sizes):
    assert_pythons_stacks(run, process, sizes)


def test_eight_threads_at_once_balance_and_carry_their_own_stacks(run, process):
    assert_pythons_stacks(run, process, range(5000, 5008))
    for index, thread in run.printed["threads"].items():
        blocks = process.sized(5000 + int(index))
        assert [block.thread for block in blocks] == [thread] * 300
        assert raw_trace.peak(blocks) == blocks[0].size
    assert process.totals.live == 0


def test_jq_reads_a_trace_with_awkward_names(run):
    for path in run.files():
        assert int(execute(["jq", ".rows | length", path]).stdout) == len(json.loads(path.read_bytes())["rows"])


def test_a_script_with_an_awkward_name_is_reported_as_text(tmp_path):
    script = tmp_path / os.fsdecode('tr"ain\n\x1b[2J🔥'.encode() + b"\xff.py")
    script.write_text('import torch\nkept = torch.empty(256)  # "naïve" \\ 🔥\n')
    run = trace(tmp_path, [PYTHON, script])
    site = run.report()["devices"]["cpu"]["peak_sites"][0]["site"]
    assert site["file"].endswith('tr"ain\n\x1b[2J🔥\\xff.py')
    assert (site["line"], site["source"]) == (2, 'kept = torch.empty(256)  # "naïve" \\ 🔥')
    assert "\x1b" not in run.text() + run.stderr


NATIVE = """
    import torch

    def layer(x):
        return torch.cat([x, x])  # large

    x = torch.empty(1 << 20)
    for _ in range(3):
        y = layer(x)
        z = torch.empty(4)  # small
"""


@pytest.fixture(scope="module")
def native_run(once):
    return lambda mode: once(f"native-{mode}", lambda folder: trace(folder, NATIVE, env={"MEMTRACE_NATIVE": mode}))


@pytest.mark.parametrize(
    ("mode", "large", "small"),
    [
        ("never", ["none"] * 3, ["none"] * 3),
        ("always", ["own"] * 3, ["own"] * 3),
        (None, ["own", "earlier", "earlier"], ["none"] * 3),
    ],
)
def test_native_stacks_are_taken_as_the_variable_says(native_run, mode, large, small):
    process = raw_trace.only_process(native_run(mode))

    def natives(size):
        contexts = [block.context for block in process.sized(size)]
        return ["earlier" if c.flags & raw_trace.EARLIER_NATIVE else "own" if c.native else "none" for c in contexts]

    assert (natives(8 * MIB), natives(16)) == (large, small)


def test_whole_stacks_merge_python_and_demangled_cpp_in_call_order(native_run):
    run = native_run("always")
    context = raw_trace.only_process(run).sized(8 * MIB)[0].context
    is_python = [isinstance(frame, raw_trace.Frame) for frame in context.native]
    assert tuple(frame for frame in context.native if isinstance(frame, raw_trace.Frame)) == context.stack
    assert any(frame.module.endswith("libtorch_cpu.so") for frame in context.native[: is_python.index(True)])
    text = run.text("--stacks")
    assert "at::_ops::cat::" in text
    assert "_ZN" not in text
