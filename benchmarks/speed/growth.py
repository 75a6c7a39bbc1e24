"""The jobs that show how the time grows with the number of datasets, files, decisions and hours."""

import csv
import json
import sys
from collections.abc import Iterable
from datetime import datetime, timedelta
from functools import partial
from itertools import count, groupby
from pathlib import Path

from benchmarks.speed.aging import copy_to_missing_partitions
from benchmarks.speed.measure import Entrant, confirm, output_of, race
from benchmarks.speed.report import Outcome, Target, time_ratio
from benchmarks.speed.workspace import CLI, Checkout, Workspace, remove

START = datetime(2023, 1, 1)
FEW_FILES = 10
CONTRACT = """\
rows: orders
time_column: at
columns: {id: integer, at: timestamp, country: text, amount: number}
checks:
  amount_is_plausible: {kind: range, column: amount, min: 0, max: 1000, quarantine: true}
"""


def project(work: Workspace) -> Outcome:
    """Time `status` of 2 and of 20 datasets, each of which looks up the two before it."""
    pairs = [[_project_status(work, checkout, size) for size in (2, 20)] for checkout in work.checkouts]
    entrants = [each for pair in pairs for each in pair]
    race(entrants, work.repeats, warm_up=False)
    return entrants, [time_ratio(large, small, 10) for small, large in pairs]


def _project_status(work: Workspace, checkout: Checkout, size: int) -> Entrant:
    folder, datasets = work.scratch(f"{checkout.name}_{size}"), {}
    _write_orders(folder / "orders.csv", (START + timedelta(hours=hour) for hour in range(72)))
    for number in range(size):
        earlier = [f"d{each}" for each in range(max(number - 2, 0), number)]
        checks = "".join(
            f"  in_{name}: {{kind: foreign_key, columns: [id], lookup: {name}}}\n" for name in earlier
        )
        lookups = {name: {"dataset": name, "key": ["id"]} for name in earlier}
        (folder / f"d{number}.yaml").write_text(f"{CONTRACT}{checks}lookups: {json.dumps(lookups)}\n")
        datasets[f"d{number}"] = {"contract": f"d{number}.yaml", "source": "orders.csv"}
    (folder / "cityflow.yaml").write_text(json.dumps({"datasets": datasets}))
    options = ["--project", folder / "cityflow.yaml", "--home", folder / "homes"]
    checkout.output_of("run", *options)
    return checkout.entrant(f"`status` of {size} datasets", [CLI, "status", *options])


def files(work: Workspace) -> Outcome:
    """Time one more three-row file: the difference between ten files and many, which span the same ten days."""
    entrants, targets = [], []
    contract = _write_contract(work.scratch("orders.yaml"))
    for size in (FEW_FILES, work.files):
        for number in range(size):
            times = [START + timedelta(days=number % FEW_FILES, seconds=number)] * 3
            _write_orders(work.scratch(f"{size}/orders_{_letters(number)}.csv"), times, first_id=3 * number)
    home = work.scratch("home")
    for checkout in work.checkouts:
        for name, options in {"check": [], "run": ["--home", home, "--source"]}.items():
            entrants += [
                checkout.entrant(
                    f"`{name}` of {size:,} files",
                    [CLI, name, "--json", "--contract", contract, *options, work.scratch(str(size))],
                    partial(_confirm_rows, 3 * size),
                    partial(remove, home),
                )
                for size in (FEW_FILES, work.files)
            ]
    race(entrants, work.repeats, warm_up=False)
    for small, large in zip(entrants[::2], entrants[1::2], strict=True):
        each = 1000 * (large.wall_seconds - small.wall_seconds) / (work.files - FEW_FILES)
        targets.append(Target(f"{large.name}: each file", f"{each:.1f} ms", "at most 10 ms", each <= 10))
    return entrants, targets


def _letters(number: int) -> str:
    """Spell a number in letters, so that it cannot be taken for a date in a file's name."""
    return str(number).translate(str.maketrans("0123456789", "abcdefghij"))


def _confirm_rows(rows: int, out: str) -> None:
    answer = json.loads(out)
    confirm(sum(report["total_rows"] for report in answer.get("days", [answer])), rows, "Rows judged")


def decisions(work: Workspace) -> Outcome:
    """Time a query of the view `decisions`, after 2,000 and after 20,000 decisions have lapsed."""
    pairs = [[_lapsed(work, checkout, size) for size in (2_000, 20_000)] for checkout in work.checkouts]
    entrants = [each for pair in pairs for each in pair]
    race(entrants, work.repeats, warm_up=False)
    return entrants, [time_ratio(large, small, 10) for small, large in pairs]


def _lapsed(work: Workspace, checkout: Checkout, size: int) -> Entrant:
    folder = work.scratch(f"{checkout.name}_{size}")
    source, sheet, home = folder / "orders.csv", folder / "rows.csv", ["--home", folder / "home"]
    times = [START + timedelta(seconds=second) for second in range(size)]
    contract = _write_contract(folder / "orders.yaml", "min_pass_rate: 0\n")
    _write_orders(source, times, amount=-1)
    checkout.output_of("run", *home, "--source", source, "--contract", contract)
    checkout.output_of("review", "export", f"{START:%Y-%m-%d}", "--out", sheet, *home)
    with sheet.open(encoding="utf-8-sig", newline="") as file:
        decided = [f"{row['row_id']},accept\n" for row in csv.DictReader(file)]
    sheet.write_text("".join(["row_id,decision\n", *decided]))
    checkout.output_of("review", "apply", sheet, "--reason", "Refunds", *home)
    _write_orders(source, times)
    checkout.output_of("run", *home)
    query = "SELECT count(*) AS lapsed FROM decisions WHERE decision = 'lapsed'"
    return checkout.entrant(
        f"the view `decisions` with {size:,} lapsed",
        [CLI, "sql", query, "--json", *home],
        lambda out: confirm(json.loads(out), [{"lapsed": size}], "Lapsed decisions"),
    )


def hours(work: Workspace) -> Outcome:
    """Time what is done every hour, on a month of hourly partitions and on a year of them."""
    pairs = list(zip(_hourly(work, "a month", 31), _hourly(work, "a year", 365), strict=True))
    entrants = [each for pair in pairs for each in pair]
    race(entrants, work.repeats)
    month, year = (_idle_tick_ms(work.scratch(f"hours_{days}/home")) for days in (31, 365))
    measured = f"{year / month:.2f} ({year:.1f} ms against {month:.1f} ms)"
    tick = Target("an idle tick after a year: time against a month", measured, "at most 2", year <= 2 * month)
    return entrants, [*(time_ratio(long, short, 2) for short, long in pairs), tick]


def _idle_tick_ms(home: Path) -> float:
    return 1000 * float(output_of([sys.executable, "-m", "benchmarks.speed.ticks", home]))


def _hourly(work: Workspace, name: str, days: int) -> list[Entrant]:
    folder = work.scratch(f"hours_{days}")
    source, home = folder / "source", ["--home", folder / "home"]
    contract = _write_contract(folder / "orders.yaml", "partition: hour\n")
    every_half_hour = (START + timedelta(minutes=30 * step) for step in range(48 * days))
    for day, times in groupby(every_half_hour, datetime.date):
        _write_orders(source / f"orders_{day}.csv", times)
    output_of([CLI, "run", f"{START:%Y-%m-%d-%H:00}", *home, "--source", source, "--contract", contract])
    copy_to_missing_partitions(folder / "home")
    coming = (START + timedelta(days=days, hours=hour) for hour in count())

    def run_next_hour() -> list[str | Path]:
        hour = next(coming)
        _write_orders(source / f"orders_{hour:%Y-%m-%dT%H}.csv", [hour] * 2)
        return [CLI, "run", f"{hour:%Y-%m-%d-%H:00}", "--json", *home]

    return [
        Entrant(f"`status` on {name} of hours", [CLI, "status", *home]),
        Entrant(f"one more hour after {name}", run_next_hour, partial(_confirm_rows, 2)),
    ]


def _write_contract(path: Path, more_keys: str = "") -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(CONTRACT + more_keys)
    return path


def _write_orders(path: Path, times: Iterable[datetime], *, first_id: int = 0, amount: float = 12.5) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    lines = (f"{number},{time},IE,{amount}\n" for number, time in enumerate(times, first_id))
    path.write_text("".join(["id,at,country,amount\n", *lines]))
