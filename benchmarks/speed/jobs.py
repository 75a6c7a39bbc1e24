"""What is timed, against what, and each target."""

import json
import re
import shutil
import sys
from collections.abc import Sequence
from datetime import date, timedelta
from functools import partial
from itertools import count
from pathlib import Path

from benchmarks.peers.rules import RULES
from benchmarks.speed.measure import Command, Entrant, confirm, execute, output_of, race, say
from benchmarks.speed.report import Outcome, Target, memory, speed_up, time_ratio
from benchmarks.speed.workspace import Workspace, remove
from cityflow_dq.sql import connect, literal, scalar

CLI = Path(sys.executable).with_name("cityflow-dq")
JANUARY = date(2024, 1, 1)
COMPARED = [*RULES, "no_duplicate_rows"]


def check(work: Workspace) -> Outcome:
    month, zones = work.month(JANUARY, work.rows), work.zones()
    ours = Entrant("`check`", _check_command(work, [month]), lambda out: _counts(json.loads(out)))
    *peers, reference = (
        Entrant(name, work.peer(script, month, zones), json.loads)
        for name, script in {
            "Pointblank on Polars": "check_pointblank",
            "dataframely": "check_dataframely",
            "Great Expectations": "check_great_expectations",
            "hand-tuned DuckDB (a reference)": "check_duckdb",
        }.items()
    )
    entrants = [ours, *peers, reference]
    race(entrants, work.repeats)
    fastest = min(peers, key=lambda peer: peer.wall_seconds)
    return entrants, [time_ratio(ours, fastest, 0.8), memory(ours, 400)]


def run(work: Workspace) -> Outcome:
    month, zones = work.month(JANUARY, work.rows), work.zones()
    home, instance, folder = map(work.scratch, ("home", "stock_instance", "peer"))
    command = _run_command(work, home, month, "2024-01")

    def published(out: str, status: str = "published") -> dict:
        reports = _reports(out, status)
        days = {each["day"]: {"rows_passed": each["rows_passed"], **_counts(each)} for each in reports}
        summary = output_of([CLI, "sql", "FROM daily_borough_summary", "--home", home, "--json"])
        return _days_and_summary(days, json.loads(summary))

    def empty_instance() -> None:
        remove(home)
        remove(instance)
        instance.mkdir(parents=True)

    ours = Entrant("`run`", command, published, partial(remove, home))
    again = Entrant("`run` again", command, partial(published, status="unchanged"))
    stock = Entrant(
        "`run` on stock storage", command, published, empty_instance, {"DAGSTER_HOME": str(instance)}
    )
    peers = [
        Entrant(
            name,
            work.peer(script, month, zones, folder),
            lambda out: _days_and_summary(**json.loads(out)),
            partial(remove, folder),
        )
        for name, script in {"pandas with CSV": "run_pandas", "plain Dagster": "run_dagster"}.items()
    ]
    entrants = [ours, again, stock, *peers]
    race(entrants, work.repeats, warm_up=False)
    share = again.wall_seconds / ours.wall_seconds
    rerun = Target(
        f"{again.name}: time against {ours.name}",
        f"{share:.2f}, {again.wall_seconds:.2f} s",
        "at most 0.25, or 3 s",
        share <= 0.25 or again.wall_seconds <= 3,
    )
    faster = [speed_up(each, peer, 5) for each in (ours, stock) for peer in peers]
    return entrants, [*faster, memory(ours, 1000), memory(stock, 1000), rerun]


def scale(work: Workspace) -> Outcome:
    months = [work.month(JANUARY.replace(month=number), work.rows) for number in range(1, 11)]
    shapes = {
        "the month": months[:1],
        "ten months": months,
        "one file of ten times the rows": [work.month(JANUARY, 10 * work.rows)],
    }
    runs, checks = zip(*(_at_scale(work, name, files) for name, files in shapes.items()), strict=True)
    race([*runs, *checks], work.repeats, warm_up=False)
    targets = [
        target
        for base, *larger in (runs, checks)
        for each in larger
        for target in (time_ratio(each, base, 11), memory(each, 1500))
    ]
    return [*runs, *checks], targets


def history(work: Workspace) -> Outcome:
    short = _with_history(work, "one month", 1)
    long = _with_history(work, f"{12 * work.years} months", 12 * work.years)
    pairs = list(zip(short, long, strict=True))
    entrants = [each for pair in pairs for each in pair]
    race(entrants, work.repeats)
    return entrants, [time_ratio(after_years, after_a_month, 1.5) for after_a_month, after_years in pairs]


def startup(work: Workspace) -> Outcome:
    month, home = work.small_month(JANUARY), work.scratch("home")
    remove(home)
    output_of(_run_command(work, home, month, "2024-01-01"))
    ours = Entrant("`--help`", [CLI, "--help"])
    race([ours], work.repeats)
    targets = [Target("`--help`: time", f"{ours.wall_seconds:.2f} s", "under 0.5 s", ours.wall_seconds < 0.5)]
    for command in (
        _check_command(work, [month]),
        [CLI, "status", "--home", home],
        [CLI, "sql", "SELECT count(*) FROM clean_trips", "--home", home],
    ):
        _, _, imports = execute(command, {"PYTHONPROFILEIMPORTTIME": "1"})
        found = len(re.findall(r"\| +dagster", imports))
        targets.append(Target(f"`{command[1]}`: Dagster modules imported", str(found), "0", not found))
    return [ours], targets


JOBS = {job.__name__: job for job in (check, run, scale, history, startup)}


def _check_command(work: Workspace, files: Sequence[Path]) -> Command:
    return [CLI, "check", *files, "--lookup", f"zones={work.zones()}", "--json"]


def _run_command(work: Workspace, home: Path, source: Path, *bounds: str) -> Command:
    lookup = f"zones={work.zones()}"
    return [CLI, "run", *bounds, "--home", home, "--source", source, "--lookup", lookup, "--json"]


def _counts(report: dict) -> dict[str, int]:
    failing = {result["name"]: result["failing_rows"] for result in report["results"]}
    return {"total_rows": report["total_rows"], **{name: failing[name] for name in COMPARED}}


def _reports(out: str, status: str) -> list[dict]:
    reports = json.loads(out)["days"]
    confirm({each["status"] for each in reports}, {status}, "The days have the wrong status")
    return reports


def _days_and_summary(days: dict, summary: list[dict]) -> dict:
    return {"days": days, "summary": {f"{row['pickup_date']} {row['Borough']}": row for row in summary}}


def _at_scale(work: Workspace, name: str, files: Sequence[Path]) -> tuple[Entrant, Entrant]:
    """`run` and `check` of the files, each held to the number of rows that plain SQL finds."""
    rows = f"SELECT count(*) FROM read_parquet([{', '.join(map(literal, files))}], filename = true)"
    with connect() as con:
        total = scalar(con, rows)
        in_month = scalar(
            con, f"{rows} WHERE filename LIKE strftime(tpep_pickup_datetime, '%%%Y-%m.parquet')"
        )

    def all_published(out: str) -> None:
        confirm(sum(each["total_rows"] for each in _reports(out, "published")), in_month, "Rows published")

    def all_checked(out: str) -> None:
        confirm(json.loads(out)["total_rows"], total, "Rows checked")

    home, source = work.scratch("home"), files[0].parent if files[1:] else files[0]
    command = _run_command(work, home, source, "2024-01", f"2024-{len(files):02}")
    return (
        Entrant(f"`run` of {name}", command, all_published, partial(remove, home)),
        Entrant(f"`check` of {name}", _check_command(work, files), all_checked),
    )


def _with_history(work: Workspace, name: str, months: int) -> list[Entrant]:
    """Commands on a home of that many months. Each `run` follows the arrival of the next day's file."""
    home, source = _home_with_history(work, months)
    days = (JANUARY + timedelta(number) for number in count())

    def next_day(named: bool) -> Command:
        day = next(days)
        work.drop_small_day(day, source)
        return _run_command(work, home, source, *([str(day)] if named else []))

    def one_published(out: str) -> None:
        confirm(len(_reports(out, "published")), 1, "Days published")

    return [
        Entrant(f"`run DAY` after {name}", partial(next_day, named=True), one_published),
        Entrant(f"`run` finding one new day after {name}", partial(next_day, named=False), one_published),
        Entrant(f"`status MONTH` after {name}", [CLI, "status", "2023-12", "--home", home]),
        Entrant(f"`status` after {name}", [CLI, "status", "--home", home]),
        Entrant(f"`status --json` after {name}", [CLI, "status", "--home", home, "--json"]),
    ]


def _home_with_history(work: Workspace, months: int) -> tuple[Path, Path]:
    """A home that the product built up to December 2023, and its source."""
    live, kept = work.scratch(f"history_{months}"), work.root / "homes" / str(months)
    home, source = live / "home", live / "source"
    remove(live)
    if kept.exists():
        shutil.copytree(kept, live)
    else:
        say(f"  Building a home, once, with months of history: {months}")
        source.mkdir(parents=True)
        for back in range(months):
            shutil.copy2(work.small_month(date(2023 - back // 12, 12 - back % 12, 1)), source)
    # This builds a new home, and lets a restored one notice that its files were copied.
    built = json.loads(output_of(_run_command(work, home, source)))["days"]
    if kept.exists() and built:
        say("  The kept home is out of date")
        remove(kept)
        return _home_with_history(work, months)
    if built:
        kept.parent.mkdir(exist_ok=True)
        shutil.copytree(live, live.with_suffix(".part")).rename(kept)
    return home, source
