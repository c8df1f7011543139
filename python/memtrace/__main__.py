"""``python -m memtrace``: the command, for an environment whose ``bin`` is not on ``PATH``."""

import os
import sys

from memtrace import _command
from memtrace._errors import MemtraceError


def main() -> None:
    try:
        command = str(_command.locate())
    except MemtraceError as error:
        print(f"memtrace: {error}", file=sys.stderr)
        sys.exit(2)
    arguments = sys.argv[1:]
    if arguments[:1] == ["doctor"] and not any(argument.startswith("--python") for argument in arguments):
        arguments += ["--python", sys.executable]
    _command.replace_process(command, [command, *arguments], os.environ)


if __name__ == "__main__":
    main()
