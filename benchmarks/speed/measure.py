"""Time whole processes, in turns, and hold them to the same answer."""

import os
import shlex
import subprocess
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import psutil

Command = Sequence[str | Path]

OFFLINE = {"CITYFLOW_OFFLINE": "1", "DAGSTER_DISABLE_TELEMETRY": "1", "GX_ANALYTICS_ENABLED": "false"}
POLL_SECONDS = 0.2
ONE_CENT = 0.0101  # libraries round a tie differently; whole numbers must still be equal


@dataclass(frozen=True)
class Sample:
    wall_seconds: float
    cpu_seconds: float
    peak_mb: float


@dataclass
class Entrant:
    """A command to time. `before` and `answer`, which reads its output, run off the clock."""

    name: str
    command: Command | Callable[[], Command]
    answer: Callable[[str], object] = lambda _: None
    before: Callable[[], object] = lambda: None
    env: Mapping[str, str] = field(default_factory=dict)
    samples: list[Sample] = field(default_factory=list)

    @property
    def wall_seconds(self) -> float:
        return median(sample.wall_seconds for sample in self.samples)

    @property
    def cpu_seconds(self) -> float:
        return median(sample.cpu_seconds for sample in self.samples)

    @property
    def peak_mb(self) -> float:
        return max(sample.peak_mb for sample in self.samples)


def say(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def execute(command: Command, env: Mapping[str, str] | None = None) -> tuple[Sample, str, str]:
    """What the command used, its standard output and its standard error."""
    inherited = {
        name: value for name, value in os.environ.items() if not name.startswith(("CITYFLOW", "DAGSTER"))
    }
    with TemporaryDirectory() as folder:
        usage, out, err = (Path(folder, name) for name in ("usage", "out", "err"))
        timed = [sys.executable, "-IS", Path(__file__).with_name("stopwatch.py"), usage, *command]
        with out.open("w") as stdout, err.open("w") as stderr:
            process = subprocess.Popen(
                timed, stdout=stdout, stderr=stderr, env={**inherited, **OFFLINE, **(env or {})}
            )
            together = _peak_of_children(process)
        if process.returncode:
            tail = (err.read_text() or out.read_text())[-3000:]
            sys.exit(f"{shlex.join(map(str, command))} exited with {process.returncode}:\n{tail}")
        wall, cpu, largest = map(float, usage.read_text().split())
        return Sample(wall, cpu, max(largest, together) / 1e6), out.read_text(), err.read_text()


def output_of(command: Command) -> str:
    return execute(command)[1]


def _peak_of_children(process: subprocess.Popen) -> int:
    """Wait for the process. The kernel keeps the peak of the largest child only, so their sum is sampled."""
    peak = 0
    while process.poll() is None:
        with suppress(psutil.Error):
            children = psutil.Process(process.pid).children(recursive=True)
            peak = max(peak, sum(child.memory_info().rss for child in children))
        with suppress(subprocess.TimeoutExpired):
            process.wait(POLL_SECONDS)
    return peak


def race(entrants: Sequence[Entrant], repeats: int, *, warm_up: bool = True) -> None:
    """Each entrant runs once in each round. Stops if two give different answers."""
    first = None
    for turn in range(0 if warm_up else 1, repeats + 1):
        for entrant in entrants:
            entrant.before()
            command = entrant.command() if callable(entrant.command) else entrant.command
            sample, out, _ = execute(command, entrant.env)
            say(
                f"  {f'{turn}/{repeats}' if turn else 'warm-up'}  {sample.wall_seconds:7.2f} s  {entrant.name}"
            )
            if turn:
                entrant.samples.append(sample)
            if (answer := entrant.answer(out)) is not None:
                first = first or (entrant.name, answer)
                confirm(answer, first[1], f"{entrant.name} differs from {first[0]}")


def confirm(found: object, expected: object, complaint: str) -> None:
    if differences := list(_differences(found, expected, "")):
        sys.exit("\n".join([f"{complaint}:", *differences[:20]]))


def _differences(found: object, expected: object, where: str) -> Iterator[str]:
    if isinstance(found, dict) and isinstance(expected, dict):
        for key in sorted(found.keys() | expected.keys()):
            yield from _differences(found.get(key), expected.get(key), f"{where} {key}")
    elif found != expected and not (
        isinstance(found, float) and isinstance(expected, float) and abs(found - expected) < ONE_CENT
    ):
        yield f"{where}: {found} against {expected}"
