"""What a person sees at the command line, and the exit status that a script sees."""

import csv
import io
import json
import subprocess
import sys

import pytest

from cityflow_dq.cli import output
from cityflow_dq.cli.partitions import TableRow
from cityflow_dq_tests.trips import Project, cli, trip, trips

ONE, TWO = "2024-01-01", "2024-01-02"


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """A good day and a blocked one. Tests leave it as it is."""
    project = Project(tmp_path_factory.mktemp("it's a [home] *"))
    project.file = project.write([*trips(ONE, 4, 1), *trips(TWO, 1, 3)])
    project.first = project.cli("run", ONE, TWO)
    return project


def test_a_blocked_day_exits_1_and_says_why(built):
    assert (built.first.exit_code, built.first.stderr) == (1, "")
    assert "1 published, 1 blocked" in built.first.stdout
    assert "min_pass_rate: 1 of 4 rows pass" in built.first.stdout
    assert f"cityflow-dq explain {TWO} --home" in built.first.stdout


@pytest.mark.parametrize(
    ("bounds", "code", "statuses"),
    [
        ([ONE], 0, ["unchanged"]),
        ([ONE, TWO], 1, ["unchanged", "blocked"]),
        ([], 1, ["blocked"]),
        (["2024-02-01"], 2, ["missing"]),
    ],
)
def test_running_again_needs_only_the_home(built, bounds, code, statuses):
    result = cli("run", *bounds, "--home", built.home, "--json")
    assert (result.exit_code, [day["status"] for day in json.loads(result.stdout)["days"]]) == (
        code,
        statuses,
    )


def test_status(built, monkeypatch):
    monkeypatch.setenv("CITYFLOW_HOME", str(built.home))
    days = json.loads(cli("status", "--json").stdout)["days"]
    assert [(day["day"], day["status"], day["rows_passed"]) for day in days] == [
        (ONE, "published", 4),
        (TWO, "blocked", 1),
    ]
    assert "31 days: 1 published, 1 blocked, 29 missing." in cli("status", "2024-01").stdout


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["run", "2024-13"], "'2024-13' is not a day"),
        (["run", "2024-02", "2024-01"], "ends (2024-01-31) before it starts"),
        (["run", "--contract", "yelow"], "did you mean 'yellow'"),
        (["run", "--contract", "green"], "holds one dataset"),
        (["run", "--lookup", "zones"], "NAME=PLACE"),
        (["run", "--lookup", "zone=x.csv"], "did you mean 'zones'"),
        (["run", ONE, "--lookup", "zones=nowhere.csv"], "nowhere.csv"),
        (["run", ONE, "--source", "nowhere"], "nowhere"),
        (["run", "--source", "nowhere"], "nowhere"),
        (["check", "nowhere.csv"], "nowhere.csv"),
        (["explain", "2024-01"], "Give one day"),
        (["explain", "2024-01-09"], "has not been built"),
        (["explain", ONE, "min_passrate"], "did you mean 'min_pass_rate'"),
        (["sql", "DELETE FROM raw_trips"], "read-only"),
        (["sql", "SELECT 1; COPY (SELECT 1) TO 'x'"], "read-only"),
        (["sql", "FROM trips"], "The views are: "),
        (["sql", "SELECT nope FROM days"], "nope"),
    ],
)
def test_a_wrong_command_exits_2_with_its_cause_and_is_not_remembered(built, arguments, message):
    settings = (built.home / "settings.json").read_text()
    result = cli(*arguments, "--home", built.home)
    assert (result.exit_code, message in result.stderr) == (2, True), result.output
    assert "fault" not in result.stderr
    assert (built.home / "settings.json").read_text() == settings


def test_the_same_month_twice_exits_2(project):
    for name in ("yellow_tripdata_2024-01.csv", "yellow_tripdata_2024-01 (1).csv"):
        project.write(trips(ONE), name)
    result = project.cli("run")
    assert (result.exit_code, "(1).csv" in result.stderr) == (2, True)


def test_an_error_under_json_is_one_document(built):
    assert "read-only" in built.json("sql", "DROP VIEW days")["error"]


def test_check_stores_nothing_and_judges_strays_too(project, tmp_path, monkeypatch):
    file = project.write([*trips(ONE, 4, 1), trip("2009-01-01")])
    project.zones.unlink()
    monkeypatch.chdir(tmp_path)
    before = set(tmp_path.rglob("*"))
    report = json.loads(cli("check", file, "--json").stdout)
    results = {result["name"]: result["status"] for result in report["results"]}
    assert (report["total_rows"], report["rows_passed"]) == (6, 5)
    assert (results["pickups_in_file_month"], results["pickup_zone_in_lookup"]) == ("warn", "not_evaluated")
    assert set(tmp_path.rglob("*")) == before


def test_check_uses_the_homes_contract_and_lookups(built):
    result = cli("check", built.file, "--home", built.home)
    assert (result.exit_code, "9 rows: 5 clean, 4 quarantined. Passed." in result.stdout) == (0, True)
    assert "not evaluated" not in result.stdout


def test_sql_as_json_and_as_a_table(built):
    query = "SELECT pickup_date, trip_count, 'nan'::DOUBLE AS x FROM daily_borough_summary"
    assert built.json("sql", query) == [{"pickup_date": ONE, "trip_count": 4, "x": "nan"}]
    assert "[red]\\x1b[2J" in built.cli("sql", "SELECT '[red]' || chr(27) || '[2J' AS text").stdout
    assert {"name": "check_results"} in built.json("sql", "show tables")


def test_csv_is_safe_in_a_spreadsheet(built):
    query = """SELECT '=1+1' AS "@a", -2.5 AS b, '-2.5' AS c, ' +x' AS d, 'say "hi", ok' AS e, NULL AS f"""
    rows = list(csv.reader(io.StringIO(built.cli("sql", query, "--csv").stdout)))
    assert rows == [["'@a", *"bcdef"], ["'=1+1", "-2.5", "-2.5", "' +x", 'say "hi", ok', ""]]


def test_backtest_shows_what_would_change_and_writes_nothing(built, tmp_path):
    relaxed = tmp_path / "relaxed.yaml"
    relaxed.write_text("extends: yellow\nchecks:\n  null_required_fields: {columns: [fare_amount]}")
    before = {path: path.read_bytes() for path in built.home.rglob("*") if path.is_file()}
    found = built.json("backtest", relaxed)
    assert (found["flipped"], found["released"], found["newly_quarantined"]) == ([TWO], 4, 0)
    assert (found["totals_before"]["trip_count"], found["totals_after"]["total_revenue"]) == (4, 112.5)
    assert f"{TWO}: blocked -> published (min_pass_rate)" in built.cli("backtest", relaxed, TWO).stdout
    assert {path: path.read_bytes() for path in built.home.rglob("*") if path.is_file()} == before


def test_backtest_reads_the_source_when_the_columns_change(built, tmp_path):
    changed = tmp_path / "changed.yaml"
    changed.write_text("extends: yellow\ncolumns: {surge: number}")
    assert built.json("backtest", changed)["flipped"] == [ONE]


@pytest.mark.slow
def test_init_then_lint_then_check(built, tmp_path):
    draft = tmp_path / "draft.yaml"
    assert cli("init", built.file, "--out", draft).exit_code == 0
    assert cli("init", built.file, "--out", draft).exit_code == 2
    assert cli("lint", "--contract", draft).exit_code == 0
    assert cli("check", built.file, "--contract", draft).exit_code == 0
    draft.write_text("extends: yellow\nmin_pas_rate: 0.9\n")
    result = cli("lint", draft)
    assert (result.exit_code, ":2:" in result.stdout, "'min_pass_rate'" in result.stdout) == (2, True, True)


def test_report(built, tmp_path):
    assert built.json("report", "--out", tmp_path / "r.html") == {"path": str(tmp_path / "r.html")}
    assert "min_pass_rate" in (tmp_path / "r.html").read_text()


def test_the_demo_keeps_out_of_a_real_home(built):
    result = cli("demo", "--home", built.home)
    assert (result.exit_code, "another dataset" in result.stderr) == (2, True)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "unwanted"),
    [
        (["run", "--help"], ["duckdb", "dagster", "pandas"]),
        (["check", "FILE"], ["dagster", "pandas"]),
        (["status"], ["dagster", "pandas"]),
        (["sql", "FROM days"], ["dagster", "pandas"]),
        (["run", ONE], ["dagster", "pandas"]),
    ],
)
def test_quick_commands_leave_slow_libraries_alone(built, arguments, unwanted):
    arguments = [str(built.file) if each == "FILE" else each for each in arguments]
    command = [sys.executable, "-X", "importtime", "-m", "cityflow_dq", *arguments, *built.options]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "typer" in imported
    assert not imported & set(unwanted)


@pytest.mark.parametrize("password", ["42/secret", "2024#secret"])
def test_an_error_shows_no_part_of_a_password(shop, password):
    without_table = f"postgresql://ann:{password}@127.0.0.1/db"  # refused before any connection is made
    said = cli("run", *shop.options[:4], "--source", without_table).stderr
    assert ("names no table" in said, "secret" in said, f":{password[:2]}" in said) == (True, False, False)


def test_notes_that_are_not_printed_are_counted(capsys):
    output.notes([*(f"sales_{n}.csv: it is empty" for n in range(3)), *(f"note {n}" for n in range(11))])
    first, *_, last = capsys.readouterr().out.splitlines()
    assert first == "Note: sales_0.csv and 2 other files: it is empty"
    assert last == "And 2 more notes, which --json lists."


@pytest.mark.parametrize(("clean", "shown"), [(10_000, "100.0%"), (9_999, "99.9%"), (9_000, "90.0%")])
def test_the_pass_rate_is_100_percent_only_if_nothing_is_quarantined(clean, shown):
    assert TableRow(ONE, "published", rows=10_000, clean=clean).cells()[-2] == shown
