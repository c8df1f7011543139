"""Sizes as people type and read them. The spellings are those of format/size.h."""

from __future__ import annotations

import re
from fractions import Fraction

_SIZE = re.compile(r"\s*(\d+\.?\d*|\.\d+)\s*(?:([kmgtp])(|i|ib|b)|b|bytes?|)\s*", re.IGNORECASE | re.ASCII)
_PREFIXES = "KMGTP"


def parse_size(size: object) -> int:
    """``MB`` is a power of 1000; ``MiB`` and a bare ``M`` are powers of 1024. A number is bytes."""
    match = _SIZE.fullmatch(str(size)) if isinstance(size, (str, int, float)) else None
    if match is not None:
        number, prefix, suffix = Fraction(match[1]), match[2], match[3]
        if prefix is not None:
            return int(number * (1000 if suffix.lower() == "b" else 1024) ** (_PREFIXES.index(prefix.upper()) + 1))
        if number.denominator == 1:
            return int(number)
    raise ValueError(f"{size!r} is not a size such as 2GiB, 2 gb, 1.5G or 1048576")


def format_size(size: int) -> str:
    """To three figures, as the command prints sizes."""
    if size < 1024:
        return f"{size} B"
    power = next((power for power in range(1, len(_PREFIXES)) if size / 1024**power < 1023.5), len(_PREFIXES))
    value = size / 1024**power
    return f"{value:.{(value < 9.995) + (value < 99.95)}f} {_PREFIXES[power - 1]}iB"
