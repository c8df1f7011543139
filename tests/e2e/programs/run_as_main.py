"""Runs each script that the command line names as a main program, up to its atexit callbacks.

An argument is a path, which a space and one flag may follow.
"""

import atexit
import contextlib
import functools
import sys
import types
from pathlib import Path

from forked import run_each


def run(command):
    path, dashes, flag = command.partition(" --")
    sys.argv = [path, *([f"--{flag}"] if dashes else [])]
    sys.modules["runner"] = sys.modules["__main__"]
    main = sys.modules["__main__"] = types.ModuleType("__main__")
    main.__file__ = path
    with contextlib.redirect_stdout(sys.stderr):
        exec(compile(Path(path).read_text(), path, "exec"), vars(main))
    atexit._run_exitfuncs()


run_each({command: functools.partial(run, command) for command in sys.argv[1:]})
