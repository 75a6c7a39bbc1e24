"""What is timed, against what, and each target."""

import json
import re
from collections.abc import Callable
from datetime import date
from functools import partial
from pathlib import Path
from uuid import uuid4

from benchmarks.peers.rules import RULES
from benchmarks.speed.aging import copy_to_missing_partitions
from benchmarks.speed.growth import decisions, files, hours, project
from benchmarks.speed.measure import Command, Entrant, confirm, execute, output_of, race, say
from benchmarks.speed.report import Outcome, Target, memory, speed_up, time_ratio
from benchmarks.speed.workspace import CLI, ROWS_OF_A_SMALL_MONTH, Workspace, remove
from cityflow_dq.sql import connect, literal, one_row, read_parquet

JANUARY = date(2024, 1, 1)
COMPARED = [*RULES, "no_duplicate_rows"]


def check(work: Workspace) -> Outcome:
    month, zones = work.month(JANUARY, work.rows), work.zones()
    ours, *released = (
        checkout.entrant("`check`", _check_command(work, month), lambda out: _counts(json.loads(out)))
        for checkout in work.checkouts
    )
    *peers, reference = (
        Entrant(name, work.peer(script, month, zones), json.loads)
        for name, script in {
            "Pointblank on Polars": "check_pointblank",
            "dataframely": "check_dataframely",
            "Great Expectations": "check_great_expectations",
            "hand-tuned DuckDB (a reference)": "check_duckdb",
        }.items()
    )
    entrants = [ours, *released, *peers, reference]
    race(entrants, work.repeats)
    fastest = min(peers, key=lambda peer: peer.wall_seconds)
    return entrants, [time_ratio(ours, fastest, 0.7), memory(ours, 400)]


def run(work: Workspace) -> Outcome:
    """Time `run` of the month, beside the release."""
    home = work.scratch("home")
    command = _run_command(work, home, work.month(JANUARY, work.rows), "2024-01")
    entrants = [each.entrant("`run`", command, _totals, partial(remove, home)) for each in work.checkouts]
    race(entrants, work.repeats, warm_up=False)
    ours, *released = entrants
    return entrants, [*(speed_up(ours, each, 1.4) for each in released), memory(ours, 600)]


def pandas(work: Workspace) -> Outcome:
    """Time `run` of the month beside the simplest pandas, and beside the parts of it that cannot be avoided."""
    home = work.scratch("home")
    command = _run_command(work, home, work.month(JANUARY, work.rows), "2024-01")
    ours = Entrant("`run`", command, _totals, partial(remove, home))
    again = Entrant("`run` again", command, partial(_totals, status="unchanged"))
    entrants = [
        ours,
        again,
        Entrant("`run` that only records in Dagster", command, again.answer, _forgetting(home)),
        _running_peer(work, "the DuckDB floor", "run_duckdb", json.loads),
        _running_peer(work, "the simplest pandas", "run_pandas", json.loads),
    ]
    race(entrants, work.repeats, warm_up=False)
    return entrants, [time_ratio(again, ours, 0.25)]


def stock(work: Workspace) -> Outcome:
    home, instance = work.scratch("home"), work.scratch("stock_instance")
    command = _run_command(work, home, work.month(JANUARY, work.rows), "2024-01")

    def published(out: str) -> dict:
        reports = _reports(out, "published")
        days = {each["day"]: {"rows_passed": each["rows_passed"], **_counts(each)} for each in reports}
        summary = output_of([CLI, "sql", "FROM daily_borough_summary", "--home", home, "--json"])
        return _days_and_summary(days, json.loads(summary))

    def empty_instance() -> None:
        remove(home)
        remove(instance)
        instance.mkdir(parents=True)

    ours = Entrant(
        "`run` on a stock instance", command, published, empty_instance, {"DAGSTER_HOME": str(instance)}
    )
    peer = _running_peer(
        work, "plain Dagster", "run_dagster", lambda out: _days_and_summary(**json.loads(out))
    )
    race([ours, peer], work.repeats, warm_up=False)
    return [ours, peer], [speed_up(ours, peer, 4), memory(ours, 600)]


def bucket(work: Workspace) -> Outcome:
    """The month with its home on a SeaweedFS server of this machine, against a home in a folder."""
    from cityflow_dq_tests.connectors import servers

    if not servers.WEED:
        say("  SeaweedFS (weed) is not installed")
        return [], []
    month, folder, cache = work.month(JANUARY, work.rows), work.scratch("home"), work.scratch("cache")

    def passed(out: str) -> dict:
        return {each["day"]: each["rows_passed"] for each in _reports(out, "published")}

    with servers.s3_server() as port:
        local = Entrant(
            "`run`", _run_command(work, folder, month, "2024-01"), passed, partial(remove, folder)
        )
        remote = Entrant(
            "`run` with its home in a bucket",
            lambda: _run_command(work, f"s3://{servers.BUCKET}/{uuid4().hex}", month, "2024-01"),
            passed,
            env=servers.aws_settings(port) | {"XDG_CACHE_HOME": str(cache)},
        )
        race([local, remote], work.repeats, warm_up=False)
    return [local, remote], [time_ratio(remote, local, 1.5)]


def days(work: Workspace) -> Outcome:
    """Measure the time and the disk space of one more small day: the difference between 91 days and 31."""
    source, *_ = (work.month(JANUARY.replace(month=n), ROWS_OF_A_SMALL_MONTH) for n in (1, 2, 3))
    entrants, homes = [], []
    for checkout in work.checkouts:
        for count, last in [(31, "2024-01"), (91, "2024-03")]:
            homes.append(home := work.scratch(f"{checkout.name}_{count}"))
            command = _run_command(work, home, source.parent, "2024-01", last)
            entrants.append(
                checkout.entrant(f"`run` of {count} small days", command, before=partial(remove, home))
            )
    race(entrants, work.repeats, warm_up=False)

    def for_each_day(figures: list[float]) -> list[float]:
        return [(long - short) / (91 - 31) for short, long in zip(figures[::2], figures[1::2], strict=True)]

    ours, *released = for_each_day([each.wall_seconds for each in entrants])
    targets = [
        Target(
            "one more small day", f"{ours:.3f} s against {each:.3f} s", "1.5 times faster", each >= 1.5 * ours
        )
        for each in released
    ]
    totals = for_each_day([_kilobytes(home) for home in homes])
    instances = for_each_day([_kilobytes(home / "dagster") for home in homes])
    tables = for_each_day([_kilobytes(home, "*.parquet") for home in homes])
    for checkout, total, instance, table in zip(work.checkouts, totals, instances, tables, strict=True):
        measured = f"{total:.0f} KB, of which Dagster {instance:.0f} and tables {table:.0f}"
        targets.append(
            Target(f"a small day on disk ({checkout.name})", measured, "at most 100 KB", total <= 100)
        )
    return entrants, targets


def _kilobytes(folder: Path, pattern: str = "*") -> float:
    """Add up the sizes of the files below a folder. A file with several hard links counts once."""
    stats = (path.stat() for path in folder.rglob(pattern) if path.is_file())
    return sum({stat.st_ino: stat.st_size for stat in stats}.values()) / 1000


def scale(work: Workspace) -> Outcome:
    month = work.month(JANUARY, work.rows)
    pairs = _at_scale(work, "the month", month), _at_scale(work, "ten times the rows", work.ten_times(month))
    runs, checks = zip(*pairs, strict=True)
    race([*runs, *checks], work.repeats, warm_up=False)
    targets = [
        target
        for base, larger in (runs, checks)
        for target in (time_ratio(larger, base, 10), memory(larger, 1500))
    ]
    return [*runs, *checks], targets


def history(work: Workspace) -> Outcome:
    pairs = list(zip(_with_history(work, 1), _with_history(work, work.years), strict=True))
    entrants = [each for pair in pairs for each in pair]
    race(entrants, work.repeats)
    return entrants, [time_ratio(after_years, after_one, 1.5) for after_one, after_years in pairs]


def startup(work: Workspace) -> Outcome:
    month, home = work.month(JANUARY, ROWS_OF_A_SMALL_MONTH), work.scratch("home")
    remove(home)
    output_of(_run_command(work, home, month, "2024-01-01"))
    ours = Entrant("`--help`", [CLI, "--help"])
    race([ours], work.repeats)
    targets = [Target("`--help`: time", f"{ours.wall_seconds:.2f} s", "under 0.5 s", ours.wall_seconds < 0.5)]
    for command in (
        _check_command(work, month),
        [CLI, "status", "--home", home],
        [CLI, "sql", "SELECT count(*) FROM clean_trips", "--home", home],
    ):
        _, _, imports = execute(command, {"PYTHONPROFILEIMPORTTIME": "1"})
        found = len(re.findall(r"\| +dagster", imports))
        targets.append(Target(f"`{command[1]}`: Dagster modules imported", str(found), "0", not found))
    return [ours], targets


JOBS = {
    job.__name__: job
    for job in (
        run,
        days,
        check,
        project,
        files,
        decisions,
        hours,
        pandas,
        stock,
        bucket,
        scale,
        history,
        startup,
    )
}


def _check_command(work: Workspace, file: Path) -> Command:
    return [CLI, "check", file, "--lookup", f"zones={work.zones()}", "--json"]


def _run_command(work: Workspace, home: Path | str, source: Path, *bounds: str) -> Command:
    lookup = f"zones={work.zones()}"
    return [CLI, "run", *bounds, "--home", home, "--source", source, "--lookup", lookup, "--json"]


def _forgetting(home: Path) -> Callable[[], None]:
    """Empty the home's Dagster instance, so that the next `run` builds nothing and records every day again."""
    return partial(remove, home / "dagster")


def _counts(report: dict) -> dict[str, int]:
    failing = {result["name"]: result["failing_rows"] for result in report["results"]}
    return {"total_rows": report["total_rows"], **{name: failing[name] for name in COMPARED}}


def _reports(out: str, status: str) -> list[dict]:
    reports = json.loads(out)["days"]
    confirm({each["status"] for each in reports}, {status}, "The days have the wrong status")
    return reports


def _totals(out: str, status: str = "published") -> dict:
    reports = _reports(out, status)
    return {key: sum(each[key] for each in reports) for key in ("total_rows", "rows_passed")}


def _days_and_summary(days: dict, summary: list[dict]) -> dict:
    return {"days": days, "summary": {f"{row['pickup_date']} {row['Borough']}": row for row in summary}}


def _running_peer(work: Workspace, name: str, script: str, answer: Callable[[str], object]) -> Entrant:
    folder = work.scratch("peer")
    command = work.peer(script, work.month(JANUARY, work.rows), work.zones(), folder)
    return Entrant(name, command, answer, partial(remove, folder))


def _at_scale(work: Workspace, name: str, file: Path) -> tuple[Entrant, Entrant]:
    """`run` and `check` of the file, each held to the number of rows that plain SQL finds."""
    counts = f"count(*), count_if(date_trunc('month', tpep_pickup_datetime) = {literal(JANUARY)})"
    with connect() as con:
        total, in_month = one_row(con, f"SELECT {counts} FROM {read_parquet(file)}")

    def all_published(out: str) -> None:
        confirm(sum(each["total_rows"] for each in _reports(out, "published")), in_month, "Rows published")

    def all_checked(out: str) -> None:
        confirm(json.loads(out)["total_rows"], total, "Rows checked")

    home = work.scratch("home")
    command = _run_command(work, home, file, "2024-01")
    return (
        Entrant(f"`run` of {name}", command, all_published, partial(remove, home)),
        Entrant(f"`check` of {name}", _check_command(work, file), all_checked),
    )


def _with_history(work: Workspace, years: int) -> list[Entrant]:
    """Commands on a home of that many years of days."""
    home, name = work.scratch(f"history_{years}"), "one year" if years == 1 else f"{years} years"
    say(f"  Making a home of {name}")
    output_of(_run_command(work, home, work.years_of_trips(years), "2023-12-31"))
    copy_to_missing_partitions(home)

    def nothing_built(out: str) -> None:
        confirm(len(json.loads(out)["days"]), 0, "Days built")

    return [
        Entrant(f"`status` on {name}", [CLI, "status", "--home", home]),
        Entrant(f"an idle `run` on {name}", [CLI, "run", "--home", home, "--json"], nothing_built),
    ]
