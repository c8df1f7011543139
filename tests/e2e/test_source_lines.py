"""A frame is quoted from the text that its code was compiled from, or not at all, and never with a secret in it."""

import pytest

import libtorch
import raw_trace
from harness import trace, write_script

pytestmark = pytest.mark.matrix

# Put together here, so that no scanner takes this file for a leak.
TOKEN = "hf_" + "a1B2c3D4" * 4

# Every allocation has a size of its own, which is also in the text of its line.
PROGRAM = """
import importlib, os, runpy, sys
from pathlib import Path
import torch

sys.dont_write_bytecode = True
BYTE = torch.uint8

def module(top, *sizes):
    functions = "".join(f"def f{i}():\\n    return torch.empty({size}, dtype=BYTE)\\n" for i, size in enumerate(sizes))
    return f"import torch; BYTE = torch.uint8\\n{top}\\n{functions}"

Path(__file__).write_text("# saved from an editor while the job runs\\n" * 99)
torch.empty(101, dtype=BYTE)

import edited, edited_unseen
edited.f0()
old_function = edited.f1
Path("edited.py").write_text(module("", 203, 204))
importlib.reload(edited)
edited.f0()
old_function()
Path("edited.py").write_text(module("torch.empty(205, dtype=BYTE)", 206))
importlib.reload(edited)
Path("edited.py").unlink()
edited.f0()

Path("edited_unseen.py").write_text(module("", 999))
edited_unseen.f0()

os.mkdir("elsewhere")
Path("both.py").write_text(module("torch.empty(999, dtype=BYTE)"))
Path("leaves.py").write_text(module("import os; os.chdir('elsewhere'); torch.empty(401, dtype=BYTE)"))
runpy.run_path("leaves.py")
Path("both.py").write_text(module("torch.empty(402, dtype=BYTE)"))
Path("only_here.py").write_text(module("torch.empty(403, dtype=BYTE)", 404))
runpy.run_path("both.py")
defined = {}
exec(compile(Path("only_here.py").read_text(), "only_here.py", "exec"), defined)
os.chdir("/")
defined["f0"]()

def load(size, **options):
    try:
        return torch.empty(size, dtype=BYTE), options.get("password", "TOKEN")
    except RuntimeError:
        pass

def fetch(size, **options): return torch.empty(size, dtype=BYTE), dict(password="hunter2", max_tokens=5)
kept = fetch(501, url="https://me:hunter2@host/x")
load(1 << 30)
""".replace("TOKEN", TOKEN)

FUNCTIONS = "import torch; BYTE = torch.uint8\n\n" + "def f{}():\n    return torch.empty({}, dtype=BYTE)\n" * 2


@pytest.fixture
def run(once):
    def make(folder):
        write_script(folder, FUNCTIONS.format(0, 201, 1, 202), "edited.py")
        write_script(folder, FUNCTIONS.format(0, 301, 1, 302), "edited_unseen.py")
        flags = ["--hf-token", "hunter2", "--max-tokens", "512", f"--name={TOKEN}", "db=mysql://me:hunter2@db"]
        return trace(folder, PROGRAM, *flags, env={"MEMTRACE_LIMIT": "1MiB"})

    return once("source-lines", make)


def frame_of(run, size):
    (block,) = raw_trace.only_process(run).sized(size)
    return block.context.stack[0]


@pytest.mark.parametrize(
    ("size", "file"),
    [
        pytest.param(101, "train.py", id="a script that was edited before its first tensor"),
        pytest.param(201, "edited.py", id="before an edit"),
        pytest.param(203, "edited.py", id="after a reload"),
        pytest.param(202, "edited.py", id="a function from before the reload"),
        pytest.param(205, "edited.py", id="during a reload"),
        pytest.param(206, "edited.py", id="a file that was deleted"),
        pytest.param(401, "leaves.py", id="a relative path, and then chdir"),
        pytest.param(403, "elsewhere/only_here.py", id="chdir, and then a relative path"),
        pytest.param(404, "elsewhere/only_here.py", id="its function after another chdir"),
    ],
)
def test_the_line_that_ran_is_quoted(run, size, file):
    frame = frame_of(run, size)
    assert frame.file == str(run.folder / file)
    assert f"torch.empty({size}, dtype=BYTE)" in frame.source


def test_a_line_that_cannot_be_known_is_not_quoted(run):
    assert frame_of(run, 301) == (str(run.folder / "edited_unseen.py"), 4, "f0", "")
    assert frame_of(run, 402) == ("both.py", 2, "<module>", "")


def test_no_secret_reaches_the_trace_or_stderr(run):
    command = raw_trace.only_process(run).header["command"]
    assert command[2:] == ["--hf-token", "***", "--max-tokens", "512", "--name=***", "db=mysql://me:***@db"]
    assert frame_of(run, 501).source.endswith('dict(password="***", max_tokens=5)')
    assert 'options.get("password", "***")' in run.stderr
    for text in [run.stderr, *(path.read_text() for path in run.files())]:
        assert "hunter2" not in text
        assert TOKEN not in text


def test_a_secret_is_hidden_where_a_long_command_is_cut_and_in_a_refused_setting(tmp_path):
    command = [*libtorch.churn(), *["x" * 99] * 78, *[TOKEN] * 20]
    run = trace(tmp_path, command, env={"MEMTRACE_RUN": "s3://me:hunter2@bucket"})
    assert set(raw_trace.only_process(run).header["command"][81:]) <= {"***", "**", "*"}
    assert "MEMTRACE_RUN=s3://me:***@bucket" in run.stderr
