"""Writes torch.profiler's figures for each script to NAME.json. Each runs in a child that has only imported torch."""

import json
import multiprocessing
import runpy
import sys
from pathlib import Path

from profiled import profiled


def profile(script):
    sys.argv = [script]
    with profiled() as figures:
        kept = runpy.run_path(script, run_name="__main__")
    Path(f"{Path(script).stem}.json").write_text(json.dumps(figures))
    return kept


if __name__ == "__main__":
    for script in sys.argv[1:]:
        child = multiprocessing.get_context("fork").Process(target=profile, args=[script])
        child.start()
        child.join()
        assert child.exitcode == 0, script
