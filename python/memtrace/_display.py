"""Reports and sites as text and as HTML for notebooks. Whatever came from the traced program is escaped."""

from __future__ import annotations

import html
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from memtrace._sizes import format_size

if TYPE_CHECKING:
    from memtrace._model import Device, Region, Report, SiteBytes

_SHOWN = 10


def printable(text: str) -> str:
    """Spells out control characters, which a terminal would obey."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


def _site_rows(sites: Sequence[SiteBytes]) -> list[tuple[str, str, str]]:
    rows = [(format_size(held.bytes), str(held.site), held.site.source) for held in sites[:_SHOWN]]
    if rest := sites[_SHOWN:]:
        rows.append((format_size(sum(held.bytes for held in rest)), f"{len(rest)} more", ""))
    return rows


def sites_text(sites: Sequence[SiteBytes]) -> list[str]:
    return [printable(f"  {size:>10}  {site}  {source}".rstrip()) for size, site, source in _site_rows(sites)]


def _sentences(report: Report) -> list[str]:
    return [
        *([] if report.complete else ["The trace is incomplete."]),
        *report.problems,
        *(
            f"Out of memory on {oom.device}: {oom.site} asked for {format_size(oom.requested_bytes)}."
            for oom in report.ooms
        ),
        *(finding.message for finding in report.findings),
    ]


def _region_rows(report: Report) -> list[tuple[str, str, str]]:
    return [
        (format_size(figures.own_peak_bytes), region.name, device)
        for region in report.regions
        for device, figures in region.devices.items()
        if figures.own_peak_bytes
    ][:_SHOWN]


def report_text(report: Report) -> str:
    lines = [printable(sentence) for sentence in _sentences(report)]
    for name, device in report.devices.items():
        lines += [f"{name}: peak {format_size(device.peak_bytes)}", *sites_text(device.peak_sites)]
    if rows := _region_rows(report):
        lines.append("regions, by own peak")
        lines += [printable(f"  {size:>10}  {name} ({device})") for size, name, device in rows]
    return "\n".join(lines) or "No tensor was allocated."


def heading(text: str) -> str:
    return f"<h4>{html.escape(text)}</h4>"


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """The first column holds sizes."""

    def row(tag: str, cells: Sequence[str]) -> str:
        styles = ["text-align:right;white-space:nowrap", *["text-align:left"] * (len(cells) - 1)]
        return "".join(f'<{tag} style="{style}">{html.escape(cell)}</{tag}>' for style, cell in zip(styles, cells))

    body = "".join(f"<tr>{row('td', cells)}</tr>" for cells in rows)
    # The classes keep a notebook from typesetting text between dollar signs.
    opening = '<table class="tex2jax_ignore mathjax_ignore">'
    return f"{opening}<thead><tr>{row('th', header)}</tr></thead><tbody>{body}</tbody></table>" if body else ""


def sites_html(sites: Sequence[SiteBytes]) -> str:
    return _table(("At the peak", "Site", "Source"), _site_rows(sites))


def device_html(title: str, device: Device) -> str:
    categories = ", ".join(f"{format_size(size)} {category}" for category, size in device.categories.items() if size)
    summary = heading(f"{title} {format_size(device.peak_bytes)}") + f"<p>{html.escape(categories)}</p>"
    return summary + sites_html(device.peak_sites)


def region_html(region: Region) -> str:
    return "".join(
        heading(f"{region.name} on {name}: own peak {format_size(device.own_peak_bytes)}")
        + sites_html(device.own_sites)
        for name, device in region.devices.items()
    )


def report_html(report: Report) -> str:
    parts = [f"<p>{html.escape(sentence)}</p>" for sentence in _sentences(report)]
    parts += [device_html(f"{name}: peak", device) for name, device in report.devices.items()]
    if rows := _region_rows(report):
        parts += [heading("Regions"), _table(("Own peak", "Region", "Device"), rows)]
    return "".join(parts) or "<p>No tensor was allocated.</p>"
