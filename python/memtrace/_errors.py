"""The package's exceptions."""


class MemtraceError(RuntimeError):
    """memtrace could not do what was asked. The message says why."""


class NotTracingError(MemtraceError):
    """The process is not being traced, so there is nothing to measure."""
