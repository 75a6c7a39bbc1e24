"""`Project`, which the tests of every table share: a contract, a source and a home. Its own table is of trips."""

import csv
import json
import shutil
import sys
from copy import deepcopy
from dataclasses import dataclass
from datetime import date
from pathlib import Path

import pytest
from typer.testing import CliRunner

from cityflow_dq.cli.app import app
from cityflow_dq.days import days_between, parse_period
from cityflow_dq.pipeline.dataset import open_dataset
from cityflow_dq.pipeline.periods import partitions_between
from cityflow_dq.pipeline.run import Run
from cityflow_dq.pipeline.status import dataset_status
from cityflow_dq.results import Report
from cityflow_dq.sql import connect
from cityflow_dq.store.home import Home
from cityflow_dq.store.query import query

PICKUP, DROPOFF = "tpep_pickup_datetime", "tpep_dropoff_datetime"
ZONES = "LocationID,Borough\n1,Manhattan\n2,Queens\n3,N/A\n"
COMMAND = [sys.executable, "-m", "cityflow_dq"]


def trip(day, n=0, **changes):
    """A good trip of ten minutes; `n` makes it differ from the day's others."""
    minute = f"{day} {8 + n // 60 % 12:02}:{n % 60:02}"
    return {
        "VendorID": 2,
        PICKUP: f"{minute}:00",
        DROPOFF: f"{day} {8 + (n + 10) // 60 % 12:02}:{(n + 10) % 60:02}:00",
        "passenger_count": 1,
        "trip_distance": 2.0,
        "RatecodeID": 1,
        "PULocationID": 1,
        "DOLocationID": 2,
        "payment_type": 1,
        "fare_amount": 10.0,
        "tip_amount": 1.0,
        "total_amount": 12.5,
    } | changes


def trips(day, good=4, bad=0):
    return [trip(day, n, **({} if n < good else {"passenger_count": None})) for n in range(good + bad)]


def write_csv(path, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, list(dict.fromkeys(key for row in rows for key in row)))
        writer.writeheader()
        writer.writerows(rows)
    return path


def day(text):
    return date.fromisoformat(text)


def period(start, end=None):
    return days_between(parse_period(start)[0], parse_period(end or start)[1])


def cli(*arguments):
    """Run a command in this process."""
    return CliRunner().invoke(app, list(map(str, arguments)))


@dataclass
class Project:
    root: Path
    TABLES = ("raw_trips", "clean_trips", "quarantine_trips", "stray_trips", "daily_borough_summary")

    def __post_init__(self):
        self.home, self.source = self.root / "home", self.root / "source"
        self.contract, self.zones = self.root / "contract.yaml", self.source / "taxi_zone_lookup.csv"
        self.source.mkdir(parents=True, exist_ok=True)
        self.zones.write_text(ZONES)
        self.extend()

    def extend(self, text=""):
        self.contract.write_text(f"extends: yellow\n{text}\n")

    def write(self, rows, name="yellow_tripdata_2024-01.csv"):
        return write_csv(self.source / name, rows)

    @property
    def dataset(self):
        return open_dataset(self.home, self.contract, self.source)

    @property
    def options(self):
        return ["--home", str(self.home), "--contract", str(self.contract), "--source", str(self.source)]

    def run(self, start=None, end=None, *, assets=None, force=False, dask=None):
        """The reports, by the day as text."""
        with Run(self.dataset) as run, connect() as con:
            plans = run.plan(con, self.partitions(start, end), assets, force=force)
            reports = {
                report.partition or "None": report for report in run.execute(con, plans, dask_address=dask)
            }
            run.finish()
            return reports

    def partitions(self, start, end):
        return start and partitions_between(self.dataset.contract.grain, str(start), end and str(end))

    def status(self, start=None, end=None):
        overview = dataset_status(self.dataset, self.partitions(start, end))
        return {plan.partition or "None": overview.report(plan) for plan in overview.plans}

    def sql(self, text):
        return query(Home.at(self.home), text, lambda con: con.fetchall())

    def count(self, rows):
        return self.sql(f"SELECT count(*) FROM {rows}")[0][0]

    def cli(self, *arguments):
        return cli(*arguments, *self.options)

    def json(self, *arguments):
        return json.loads(self.cli(*arguments, "--json").stdout)

    def ran(self, *arguments):
        """Run through the command line, and give the reports that it prints, as `run` does."""
        reports = map(Report.model_validate, self.json("run", *arguments)["days"])
        return {report.partition or "None": report for report in reports}

    def contents(self):
        """Every published row, in a form that can be compared."""
        return {view: self.sql(f"FROM {view} ORDER BY ALL") for view in (*self.TABLES, "failed_cells")}


def statuses(reports):
    return {when[-2:]: report.status for when, report in reports.items()}


def shared_project(build, kind=Project):
    """Make a fixture that builds a project once for its module, and gives each test a fresh copy in its place."""
    made = []

    @pytest.fixture
    def fixture(tmp_path_factory):
        if not made:
            project = kind(tmp_path_factory.mktemp("a shop's project"))
            build(project)
            made.extend([project, shutil.copytree(project.root, tmp_path_factory.mktemp("kept") / "project")])
        project, kept = made
        shutil.rmtree(project.root)
        shutil.copytree(kept, project.root)
        return deepcopy(project)

    return fixture
