"""Runs a command in a pseudo-terminal, and reads its screen through a terminal emulator."""

import contextlib
import fcntl
import os
import re
import select
import struct
import termios
import time

import pyte

import harness


class Terminal:
    def __init__(self, descriptor, columns, lines):
        self.descriptor = descriptor
        self.process = None
        self.screen = pyte.Screen(columns, lines)
        self.stream = pyte.ByteStream(self.screen)
        self.received = b""
        self.resize(columns, lines)

    def resize(self, columns, lines):
        self.screen.resize(lines, columns)
        fcntl.ioctl(self.descriptor, termios.TIOCSWINSZ, struct.pack("4H", lines, columns, 0, 0))

    def press(self, keys):
        os.write(self.descriptor, keys)

    def read(self, seconds=0.2):
        """Takes what comes until there is a pause. False once the command has closed the terminal."""
        while select.select([self.descriptor], [], [], seconds)[0]:
            try:
                data = os.read(self.descriptor, 1 << 16)
            except OSError:
                return False
            self.received += data
            self.stream.feed(data)
            seconds = 0.05
        return True

    def wait_for(self, *patterns):
        """The screen's lines, once each pattern matches on it."""
        deadline = time.monotonic() + 120
        while True:
            is_open = self.read()
            lines = [line.rstrip() for line in self.screen.display]
            if all(re.search(pattern, "\n".join(lines), re.MULTILINE) for pattern in patterns):
                return lines
            assert is_open and time.monotonic() < deadline, "\n".join([f"no {patterns} on this screen:", *lines])

    def wait_for_end(self):
        while self.read():
            pass
        return self.process.wait()

    def echoes(self):
        return bool(termios.tcgetattr(self.descriptor)[3] & termios.ECHO)


@contextlib.contextmanager
def running(command, columns=80, lines=24, env=None, **options):
    """The command is told that it has the Linux console, whose sequences the emulator knows best."""
    ours, theirs = os.openpty()
    terminal = Terminal(ours, columns, lines)
    with harness.started(
        command,
        env={"TERM": "linux", **(env or {})},
        stdin=theirs,
        stdout=theirs,
        stderr=theirs,
        preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),
        **options,
    ) as terminal.process:
        os.close(theirs)
        try:
            yield terminal
        finally:
            os.close(ours)
