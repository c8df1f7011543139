"""Runs the program that the first argument names, with the other arguments, and prints its figures."""

import faulthandler
import json
import os
import signal
import sys
from pathlib import Path

if __name__ == "__main__":
    faulthandler.enable()
    faulthandler.register(signal.SIGUSR1)
    # In place of this folder, whose files would hide modules of the same names.
    sys.path[0] = str(Path(__file__).resolve().parents[2])
    from gpu_check.programs import FIGURES_PREFIX, allocators, card, engine, neighbours, training

    name, *arguments = sys.argv[1:]
    (program,) = [vars(part)[name] for part in (allocators, card, engine, neighbours, training) if name in vars(part)]
    print(FIGURES_PREFIX + json.dumps(program(*arguments) | {"pid": os.getpid()}), flush=True)
