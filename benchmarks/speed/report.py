"""The results as Markdown."""

import platform
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

import psutil

from benchmarks.speed.measure import Entrant
from benchmarks.speed.workspace import BENCHMARKS, Workspace


@dataclass(frozen=True)
class Target:
    name: str
    measured: str
    limit: str
    met: bool


Outcome = tuple[Sequence[Entrant], Sequence[Target]]


def time_ratio(entrant: Entrant, other: Entrant, limit: float) -> Target:
    ratio = entrant.wall_seconds / other.wall_seconds
    return Target(
        f"{entrant.name}: time against {other.name}", f"{ratio:.2f}", f"at most {limit}", ratio <= limit
    )


def speed_up(entrant: Entrant, other: Entrant, limit: float) -> Target:
    ratio = other.wall_seconds / entrant.wall_seconds
    name = f"{entrant.name}: times faster than {other.name}"
    return Target(name, f"{ratio:.2f}", f"at least {limit}", ratio >= limit)


def memory(entrant: Entrant, limit_mb: int) -> Target:
    peak = entrant.peak_mb
    return Target(f"{entrant.name}: memory", f"{peak:,.0f} MB", f"at most {limit_mb:,} MB", peak <= limit_mb)


def markdown(outcomes: Mapping[str, Outcome], work: Workspace) -> str:
    timings = [[job, *_timing(each)] for job, (entrants, _) in outcomes.items() for each in entrants]
    targets = [
        [job, each.name, each.measured, each.limit, "met" if each.met else "**missed**"]
        for job, (_, targets) in outcomes.items()
        for each in targets
    ]
    return "\n\n".join(
        [
            _table(["job", "what", "wall s", "range", "CPU s", "peak MB"], timings),
            _table(["job", "target", "measured", "limit", "result"], targets),
            f"A month has {work.rows:,} rows. Interleaved rounds: {work.repeats}. "
            "Times are their median, and memory is their highest.",
            _machine(),
        ]
    )


def _timing(entrant: Entrant) -> list[str]:
    walls = [sample.wall_seconds for sample in entrant.samples]
    times = f"{entrant.wall_seconds:.2f}", f"{min(walls):.2f}-{max(walls):.2f}", f"{entrant.cpu_seconds:.2f}"
    return [entrant.name, *times, f"{entrant.peak_mb:,.0f}"]


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *rows])


def _machine() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.+)", cpuinfo.read_text()) if cpuinfo.exists() else None
    ours = ", ".join(f"{name} {version(name)}" for name in ("cityflow-dq", "dagster", "duckdb"))
    pins = re.findall(r"^(\S+)==(\S+)", (BENCHMARKS / "requirements.txt").read_text(), re.MULTILINE)
    return (
        f"{model[1] if model else platform.machine()}, {psutil.cpu_count()} cores, "
        f"{psutil.virtual_memory().total / 1e9:.0f} GB, {platform.system()}, Python {platform.python_version()}; "
        f"{ours}. Peers: {', '.join(map(' '.join, pins))}."
    )
