"""Runs several programs from one interpreter, each in a forked child with its own trace, to import torch only once."""

import json
import os
import random
import sys
import traceback

import torch
import torch._dynamo  # The first optimizer imports it, which would cost every child a second.


def run_each(programs):
    """Runs those that the command line names, or all. Prints {name: {"pid", "status", "result"}}."""
    torch.set_num_threads(1)
    runs = {}
    for name in sys.argv[1:] or programs:
        reader, writer = os.pipe()
        pid = os.fork()
        if not pid:
            torch.manual_seed(0)
            random.seed(0)
            try:
                result = programs[name]()
            except BaseException:
                traceback.print_exc()
                os._exit(1)
            os.write(writer, json.dumps(result if isinstance(result, dict) else None).encode())
            os._exit(0)
        os.close(writer)
        with os.fdopen(reader) as pipe:
            result = json.loads(pipe.read() or "null")
        runs[name] = {"pid": pid, "status": os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]), "result": result}
    print(json.dumps(runs))
