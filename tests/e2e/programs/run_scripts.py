"""Runs the scripts that the command line names."""

import functools
import runpy
import sys

from forked import run_each


def run(path):
    runpy.run_path(path, run_name="__main__")


run_each({path: functools.partial(run, path) for path in sys.argv[1:]})
