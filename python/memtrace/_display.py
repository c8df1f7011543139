"""Lines for a terminal, and HTML for a notebook. Whatever came from the traced program is escaped here."""

from __future__ import annotations

import html
from collections.abc import Iterable, Sequence


def printable(text: str) -> str:
    """Spells out control characters, which a terminal would obey."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


def line(size: str, *cells: str) -> str:
    """A row of a list of sizes, as text."""
    return printable("  ".join([f"  {size:>10}", *cells]).rstrip())


def heading(text: str) -> str:
    return f"<h4>{html.escape(text)}</h4>"


def paragraph(text: str) -> str:
    return f"<p>{html.escape(text)}</p>"


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """A list of sizes, as HTML. The sizes are in the first column. Without rows there is no table."""

    def row(tag: str, cells: Sequence[str]) -> str:
        styles = ["text-align:right;white-space:nowrap", *["text-align:left"] * (len(cells) - 1)]
        return "".join(f'<{tag} style="{style}">{html.escape(cell)}</{tag}>' for style, cell in zip(styles, cells))

    body = "".join(f"<tr>{row('td', cells)}</tr>" for cells in rows)
    # The classes keep a notebook from typesetting text between dollar signs.
    opening = '<table class="tex2jax_ignore mathjax_ignore">'
    return f"{opening}<thead><tr>{row('th', header)}</tr></thead><tbody>{body}</tbody></table>" if body else ""
