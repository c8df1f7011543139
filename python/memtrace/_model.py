"""The output of ``memtrace report --json`` as typed objects. Fields have the names of the JSON's keys."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any

from memtrace import _display
from memtrace._sizes import format_size

_SHOWN = 10  # rows of a list, so that a report fits a notebook's screen
_EMPTY = "No tensor was allocated."


@dataclasses.dataclass(frozen=True)
class Via:
    """The innermost frame below a site that is in a package other than torch."""

    file: str
    line: int
    function: str


@dataclasses.dataclass(frozen=True)
class Site:
    """The innermost frame of the user's own code. `id` stays the same when lines shift or the checkout moves."""

    id: str
    file: str
    line: int
    function: str
    source: str
    via: Via | None

    @classmethod
    def from_json(cls, site: dict[str, Any]) -> Site:
        via = site["via"] and Via(site["via"]["file"], site["via"]["line"], site["via"]["function"])
        return cls(site["id"], site["file"], site["line"], site["function"], site["source"], via)

    def __str__(self) -> str:
        return f"{self.file}:{self.line}" + (f" via {self.via.file}:{self.via.line}" if self.via else "")


@dataclasses.dataclass(frozen=True)
class Tensor:
    """`count` blocks that are alike, with `bytes` in all. What is not known is None.

    `module` is a path as ``named_modules()`` spells it. `role` is ``"scratch"``, ``"autocast_weight"``, ``"buffer"`` or
    None.
    """

    shape: tuple[int, ...] | None
    dtype: str | None
    operator: str | None
    module: str | None
    category: str
    bytes: int
    count: int
    role: str | None = None

    @classmethod
    def from_json(cls, tensor: dict[str, Any]) -> Tensor:
        shape = None if tensor["shape"] is None else tuple(tensor["shape"])
        names = tensor["dtype"], tensor["operator"], tensor["module"], tensor["category"]
        return cls(shape, *names, int(tensor["bytes"]), int(tensor["count"]), tensor.get("role"))

    def __str__(self) -> str:
        what = self.role if self.shape is None else f"{list(self.shape)} {self.dtype}"
        parts = (what, self.operator and f"from {self.operator}", self.module and f"in {self.module}")
        return " ".join(part for part in parts if part)


@dataclasses.dataclass(frozen=True)
class Module:
    """What an ``nn.Module`` held at a peak, with the modules inside it. `class_name` is the JSON's ``class``."""

    path: str
    class_name: str
    bytes: int
    categories: dict[str, int]

    @classmethod
    def from_json(cls, module: dict[str, Any]) -> Module:
        return cls(module["path"], module["class"], int(module["bytes"]), dict(module["categories"]))


@dataclasses.dataclass(frozen=True)
class SiteBytes:
    """What one site held at a peak: `bytes` in `count` blocks. `tensors` sum to that, except in a region."""

    site: Site
    bytes: int
    count: int
    tensors: tuple[Tensor, ...] = dataclasses.field(default=(), compare=False)

    @classmethod
    def from_json(cls, held: dict[str, Any]) -> SiteBytes:
        tensors = tuple(Tensor.from_json(tensor) for tensor in held.get("tensors", ()))
        return cls(Site.from_json(held["site"]), int(held["bytes"]), int(held["count"]), tensors)


def _site_rows(sites: Sequence[SiteBytes]) -> list[tuple[str, str, str]]:
    rows = [(format_size(held.bytes), str(held.site), held.site.source) for held in sites[:_SHOWN]]
    if rest := sites[_SHOWN:]:
        rows.append((format_size(sum(held.bytes for held in rest)), f"{len(rest)} more", ""))
    return rows


def sites_text(sites: Sequence[SiteBytes]) -> list[str]:
    return [_display.line(*row) for row in _site_rows(sites)]


def sites_html(sites: Sequence[SiteBytes]) -> str:
    largest = [str(held.tensors[0]) if held.tensors else "" for held in sites[:_SHOWN]]
    if not any(largest):
        return _display.table(("At the peak", "Site", "Source"), _site_rows(sites))
    rows = [(*row, tensor) for row, tensor in zip(_site_rows(sites), [*largest, ""])]
    return _display.table(("At the peak", "Site", "Source", "Largest tensor"), rows)


@dataclasses.dataclass(frozen=True)
class Device:
    """`peak_sites` (largest first) and `categories` each sum to `peak_bytes`.

    `mapped_parameter_peak_bytes` is the weights that stay in a mapped file, which `peak_bytes` does not count.
    """

    peak_bytes: int
    borrowed_peak_bytes: int
    reserved_peak_bytes: int
    allocations: int
    allocated_bytes: int
    peak_sites: list[SiteBytes]
    categories: dict[str, int]
    mapped_parameter_peak_bytes: int = 0
    peak_modules: list[Module] = dataclasses.field(default_factory=list)

    @classmethod
    def from_json(cls, device: dict[str, Any]) -> Device:
        return cls(
            peak_bytes=int(device["peak_bytes"]),
            borrowed_peak_bytes=int(device["borrowed_peak_bytes"]),
            reserved_peak_bytes=int(device.get("reserved_peak_bytes") or 0),
            allocations=int(device["allocations"]),
            allocated_bytes=int(device["allocated_bytes"]),
            peak_sites=[SiteBytes.from_json(held) for held in device["peak_sites"]],
            categories=dict(device.get("categories") or {}),
            mapped_parameter_peak_bytes=int(device.get("mapped_parameter_peak_bytes") or 0),
            peak_modules=[Module.from_json(module) for module in device.get("peak_modules", ())],
        )

    def _repr_html_(self) -> str:
        return _device_html("peak", self)


def _peak(device: Device) -> str:
    mapped = device.mapped_parameter_peak_bytes
    return format_size(device.peak_bytes) + (f", and {format_size(mapped)} of mapped parameters" if mapped else "")


def _device_html(title: str, device: Device) -> str:
    categories = ", ".join(f"{format_size(size)} {category}" for category, size in device.categories.items() if size)
    heading = _display.heading(f"{title} {_peak(device)}")
    return heading + _display.paragraph(categories) + sites_html(device.peak_sites)


@dataclasses.dataclass(frozen=True)
class RegionDevice:
    """A region on one device.

    `start_bytes` and `peak_bytes` are all of the process's tensor storage, at the start and at the top of the span that
    went highest. `own_peak_bytes` is the most alive at once of what one span allocated, and `own_sites` sum to it.
    """

    start_bytes: int
    peak_bytes: int
    own_peak_bytes: int
    own_sites: list[SiteBytes]

    @classmethod
    def from_json(cls, device: dict[str, Any]) -> RegionDevice:
        sites = [SiteBytes.from_json(held) for held in device["own_sites"]]
        return cls(int(device["start_bytes"]), int(device["peak_bytes"]), int(device["own_peak_bytes"]), sites)


@dataclasses.dataclass(frozen=True)
class Region:
    """All `count` spans that had one name."""

    name: str
    count: int
    devices: dict[str, RegionDevice]

    @classmethod
    def from_json(cls, region: dict[str, Any]) -> Region:
        devices = {name: RegionDevice.from_json(device) for name, device in region["devices"].items()}
        return cls(region["name"], int(region["count"]), devices)

    def _repr_html_(self) -> str:
        return "".join(
            _display.heading(f"{self.name} on {name}: own peak {format_size(device.own_peak_bytes)}")
            + sites_html(device.own_sites)
            for name, device in self.devices.items()
        )


@dataclasses.dataclass(frozen=True)
class Process:
    """`role` is ``"main"`` or ``"worker"``. `exit_status` is None if the process did not reach its exit."""

    pid: int
    host: str
    rank: int | None
    role: str
    exit_status: int | None
    rss_peak_bytes: int | None
    devices: dict[str, Device]
    regions: list[Region]

    @classmethod
    def from_json(cls, process: dict[str, Any]) -> Process:
        return cls(
            pid=process["pid"],
            host=process["host"],
            rank=process["rank"],
            role=process["role"],
            exit_status=process["exit_status"],
            rss_peak_bytes=process["rss_peak_bytes"],
            devices={name: Device.from_json(device) for name, device in process["devices"].items()},
            regions=[Region.from_json(region) for region in process.get("regions", ())],
        )


@dataclasses.dataclass(frozen=True)
class Oom:
    """A request for `tensor` that failed while `live_bytes` were alive."""

    device: str
    requested_bytes: int
    live_bytes: int
    site: Site
    tensor: Tensor | None = dataclasses.field(default=None, compare=False)

    @classmethod
    def from_json(cls, oom: dict[str, Any]) -> Oom:
        tensor = Tensor.from_json(oom["tensor"]) if oom.get("tensor") else None
        site = Site.from_json(oom["site"])
        return cls(oom["device"], int(oom["requested_bytes"]), int(oom["live_bytes"]), site, tensor)


@dataclasses.dataclass(frozen=True)
class Finding:
    """A diagnosis, such as a ``"leak"``. Fields that its `kind` does not have are None."""

    kind: str
    message: str
    device: str | None
    bytes_per_step: int | None
    site: Site | None
    holder: str | None = None
    """The path to what keeps the tensors, such as ``"trainer.history[*]"``."""

    @classmethod
    def from_json(cls, finding: dict[str, Any]) -> Finding:
        site = Site.from_json(finding["site"]) if finding.get("site") else None
        holder = finding["holder"]["path"] if finding.get("holder") else None
        return cls(
            finding["kind"], finding["message"], finding.get("device"), finding.get("bytes_per_step"), site, holder
        )


@dataclasses.dataclass(frozen=True, repr=False)
class Report:
    """A run. `devices` adds up a host's processes, and `json` is the whole document, with keys that have no field."""

    complete: bool
    problems: list[str]
    steps: int
    devices: dict[str, Device]
    processes: list[Process]
    regions: list[Region]
    ooms: list[Oom]
    findings: list[Finding]
    json: dict[str, Any]

    @classmethod
    def from_json(cls, report: dict[str, Any]) -> Report:
        return cls(
            complete=report["complete"],
            problems=list(report["problems"]),
            steps=report["steps"],
            devices={name: Device.from_json(device) for name, device in report["devices"].items()},
            processes=[Process.from_json(process) for process in report["processes"]],
            regions=[Region.from_json(region) for region in report.get("regions", ())],
            ooms=[Oom.from_json(oom) for oom in report["ooms"]],
            findings=[Finding.from_json(finding) for finding in report["findings"]],
            json=report,
        )

    def region(self, name: str) -> Region:
        """Raises KeyError if the run has no region with this name."""
        return {region.name: region for region in self.regions}[name]

    def _sentences(self) -> list[str]:
        dry = self.json.get("dry_run")
        return [
            *([dry["message"], *(doubt["message"] for doubt in dry["doubts"])] if dry else []),
            *([] if self.complete else ["The trace is incomplete."]),
            *self.problems,
            *(
                f"Out of memory on {oom.device}: {oom.site} asked for {format_size(oom.requested_bytes)}."
                for oom in self.ooms
            ),
            *(finding.message for finding in self.findings),
        ]

    def _region_rows(self) -> list[tuple[str, str, str]]:
        return [
            (format_size(figures.own_peak_bytes), region.name, device)
            for region in self.regions
            for device, figures in region.devices.items()
            if figures.own_peak_bytes
        ][:_SHOWN]

    def __repr__(self) -> str:
        lines = [_display.printable(sentence) for sentence in self._sentences()]
        for name, device in self.devices.items():
            lines += [f"{name}: peak {_peak(device)}", *sites_text(device.peak_sites)]
        if rows := self._region_rows():
            lines += ["regions, by own peak", *(_display.line(size, f"{name} ({on})") for size, name, on in rows)]
        return "\n".join(lines) or _EMPTY

    def _repr_html_(self) -> str:
        parts = [_display.paragraph(sentence) for sentence in self._sentences()]
        parts += [_device_html(f"{name}: peak", device) for name, device in self.devices.items()]
        if rows := self._region_rows():
            parts += [_display.heading("Regions"), _display.table(("Own peak", "Region", "Device"), rows)]
        return "".join(parts) or _display.paragraph(_EMPTY)
