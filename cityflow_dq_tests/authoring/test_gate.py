"""`lint`, `backtest` and `check` as a gate on pull requests, in each format."""

import gzip
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import duckdb
import pytest
import yaml
from markdown_it import MarkdownIt
from typer.testing import CliRunner

from cityflow_dq.cli.app import app
from cityflow_dq_tests.authoring.running import run_days
from cityflow_dq_tests.docs.pages import files, read
from cityflow_dq_tests.trips import cli

ROWS = "at,shop,amount\n2025-03-01 09:00,a,5\n2025-03-02 09:00,b,50\n2025-03-02 10:00,c,7\n"
OLD = """name: orders
time_column: at
columns: {at: timestamp, shop: text, amount: number}
checks:
  small: amount <= 100
"""
ODD = "a|b <i>&amp; *x* _y_ [l](http://u) `c` \\ 100%0A\n::error::no\x1b"
FILES = {
    "rows.csv": ROWS,
    "old.yaml": OLD,
    "stricter.yaml": OLD.replace("100", "10"),
    "looser.yaml": OLD.replace("100", "999"),
    "breaking.yaml": OLD + "timezone: Asia/Tokyo\n",
    "odd, one.yaml": OLD + f"  odd: {{kind: columns, columns: [{json.dumps(ODD)}]}}\n",
    "shops.csv": "id\na\nb\n",
    "shops.yaml": "columns: {id: text}\n",
    "linked.yaml": OLD
    + "  known: {kind: foreign_key, column: shop, lookup: shops}\nlookups: {shops: {dataset: shops, key: id}}\n",
    "cityflow.yaml": "datasets:\n  shops: {contract: shops.yaml, source: shops.csv}\n"
    "  orders: {contract: linked.yaml, source: rows.csv}\n",
    "before.yaml": "datasets: {orders: {contract: old.yaml}, gone: {contract: shops.yaml}}\n",
}
ORDERS = ["--project", "cityflow.yaml", "--dataset", "orders"]


@pytest.fixture(autouse=True)
def repository(tmp_path, monkeypatch):
    for name, text in FILES.items():
        (tmp_path / name).write_text(text)
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    ("kind", "codes"), [("breaking", [0, 1, 1]), ("looser", [0, 0, 1]), ("stricter", [0, 0, 0])]
)
def test_lint_fails_on_a_kind_of_change_or_a_worse_one(kind, codes):
    options = ([], ["--fail-on", "breaking"], ["--fail-on", "looser"])
    results = [cli("lint", f"{kind}.yaml", "--earlier", "old.yaml", *each) for each in options]
    assert [result.exit_code for result in results] == codes
    assert results[0].stdout.startswith(f"{kind:8}  {kind}.yaml:")


def test_a_copy_under_another_file_name_is_no_rename():
    for name in ("copy.yaml", "orders.yaml"):
        Path(name).write_text(OLD.removeprefix("name: orders\n"))
    found = json.loads(cli("lint", "orders.yaml", "--earlier", "copy.yaml", "--json").stdout)
    assert (found["changes"], found["warnings"]) == ([], [])


def test_lint_annotates_the_line_of_a_change_and_of_an_error():
    result = cli("lint", "looser.yaml", "--earlier", "old.yaml", "--fail-on", "looser", "--format", "github")
    assert result.stdout.startswith("::error file=looser.yaml,line=5,title=looser%3A checks.small.expect::")
    Path("wrong.yaml").write_text(OLD + "min_pas_rate: 1\n")
    result = cli("lint", "wrong.yaml", "--format", "github")
    assert (result.exit_code, result.stdout.startswith("::error file=wrong.yaml,line=6,")) == (2, True)


def test_what_a_shipped_contract_holds_is_annotated_in_the_users_file():
    Path("mine.yaml").write_text("extends: yellow\n")
    lines = cli("lint", "mine.yaml", "--earlier", "green", "--format", "github").stdout.splitlines()
    assert lines[1:] and all(" file=mine.yaml,line=1," in line for line in lines[:-1])


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["lint", "old.yaml", "--fail-on", "looser"], "--earlier"),
        (["lint", "old.yaml", "--json", "--format", "junit"], "either --json or --format"),
        (["lint", "--project", "cityflow.yaml", "--dataset", "order"], "did you mean 'orders'"),
        (["backtest", "looser.yaml", "--contract", "old.yaml"], "give --earlier and --source"),
    ],
)
def test_a_gate_that_could_judge_nothing_is_an_error(words, message):
    result = cli(*words)
    assert (result.exit_code, message in result.stderr) == (2, True)


def test_lint_of_a_project():
    result = cli(
        "lint", "--project", "cityflow.yaml", "--earlier", "before.yaml", "--fail-on", "breaking", "--json"
    )
    datasets = json.loads(result.stdout)["datasets"]
    kinds = {name: [change["kind"] for change in each["changes"]] for name, each in datasets.items()}
    assert (result.exit_code, kinds) == (
        1,
        {"shops": ["harmless"], "orders": ["stricter", "harmless"], "gone": ["breaking"]},
    )
    assert json.loads(cli("lint", *ORDERS, "--earlier", "old.yaml", "--json").stdout) == datasets["orders"]
    Path("linked.yaml").write_text(FILES["linked.yaml"].replace("amount <=", "amont <="))
    datasets = json.loads(cli("lint", "--project", "cityflow.yaml", "--json").stdout)["datasets"]
    assert [len(each["errors"]) for each in datasets.values()] == [0, 1]


def test_users_text_stays_text_in_each_format():
    said = {}
    for format_ in ("markdown", "junit", "github"):
        result = cli("check", "rows.csv", "--contract", "odd, one.yaml", "--format", format_)
        assert result.exit_code == 1
        said[format_] = result.stdout
    shown = ODD.replace("\x1b", "\\x1b") + " is missing"
    cells = [
        token.children for token in MarkdownIt().enable("table").parse(said["markdown"]) if token.children
    ]
    assert [("text", shown.replace("\n", " "))] in [
        [(each.type, each.content) for each in cell] for cell in cells
    ]
    suite = ElementTree.fromstring(said["junit"]).find("testsuite")
    assert (suite.get("failures"), suite.find("testcase[@name='odd']/failure").get("message")) == ("1", shown)
    annotation, _ = said["github"].splitlines()
    encoded = shown.replace("%", "%25").replace("\n", "%0A")
    assert annotation == f"::error file=odd%2C one.yaml,line=6,title=fail%3A odd::odd: {encoded}"


def test_backtest_needs_no_home_and_leaves_nothing():
    before = sorted(Path().rglob("*"))
    options = ["--earlier", "old.yaml", "--source", "rows.csv", "--fail-on", "flip"]
    result = cli("backtest", "stricter.yaml", *options, "--format", "github")
    flip = "::error file=stricter.yaml,line=5,title=flip%3A 2025-03-02::2025-03-02: was published, and would be blocked"
    assert (result.exit_code, result.stdout.startswith(flip)) == (1, True)
    assert cli("backtest", "stricter.yaml", "2025-03-01", *options).exit_code == 0
    assert sorted(Path().rglob("*")) == before


@pytest.mark.slow
def test_backtest_of_a_home_replays_a_day_that_had_no_raw_rows():
    Path("narrow.yaml").write_text(OLD.replace("shop: text", "shop: text, absent: text"))
    Path("rows.csv").rename("rows_2025-03-02.csv")
    run_days("home", "narrow.yaml", "rows_2025-03-02.csv")
    result = cli("backtest", "old.yaml", "--home", "home", "--fail-on", "flip", "--json")
    assert (result.exit_code, "2025-03-02" in json.loads(result.stdout)["flipped"]) == (1, True)


@pytest.mark.slow
def test_backtest_builds_the_datasets_that_it_looks_up():
    result = cli("backtest", "linked.yaml", *ORDERS, "--earlier", "before.yaml", "--json")
    assert (result.exit_code, json.loads(result.stdout)["flipped"]) == (0, ["2025-03-02"])


@pytest.mark.slow
def test_check_looks_up_another_datasets_clean_rows_or_else_its_source():
    def unknown_shops():
        return json.loads(cli("check", "rows.csv", *ORDERS, "--home", "homes", "--json").stdout)["checks"][
            "known"
        ]

    Path("shops.yaml").write_text(
        "columns: {id: {type: text, aliases: code}}\nchecks: {open: {expect: id != 'b', quarantine: true}}"
    )
    Path("shops.csv").write_text("code\na\nb\n")
    assert unknown_shops() == 1
    run_days("homes/shops", "shops.yaml", "shops.csv")
    assert unknown_shops() == 2


def test_check_shows_the_built_in_warnings_and_each_note_once():
    for month in ("01", "02"):
        Path(f"rows_2025-{month}.csv").write_text(ROWS.replace(":00,", ":00+01:00,"))
    shown = cli("check", "rows_2025-01.csv", "rows_2025-02.csv", "--contract", "old.yaml").stdout
    notes = [line for line in shown.splitlines() if line.startswith("Note: ")]
    assert "warn  stray_rows: " in shown
    assert notes and all("and 1 other file" in note for note in notes)


@pytest.mark.parametrize("form", ["csv", "gzip", "parquet", "json"])
def test_check_reads_standard_input(form):
    if form in ("parquet", "json"):
        duckdb.sql(f"COPY (FROM 'rows.csv') TO 'rows' (FORMAT {form})")
    content = {"csv": ROWS.encode(), "gzip": gzip.compress(ROWS.encode())}.get(form) or Path(
        "rows"
    ).read_bytes()
    result = CliRunner().invoke(app, ["check", "-", "--contract", "stricter.yaml", "--json"], input=content)
    report = json.loads(result.stdout)
    assert (result.exit_code, report["total_rows"], report["checks"]["small"]) == (1, 3, 1)


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("actionlint"), reason="actionlint is not on PATH")
def test_the_workflow_in_the_docs_is_valid_and_its_commands_run():
    Path("contracts.yml").write_text(workflow := files(read("docs/pull-requests.md"))["contracts.yml"])
    subprocess.run(["actionlint", "contracts.yml"], check=True)
    for folder, contract in (("contracts", "stricter.yaml"), ("base/contracts", "old.yaml")):
        Path(folder).mkdir(parents=True)
        shutil.copy(contract, f"{folder}/orders.yaml")
    Path("samples").mkdir()
    shutil.copy("rows.csv", "samples")
    job = yaml.safe_load(workflow)["jobs"]["gate"]
    settings = os.environ | job["env"] | {"GITHUB_STEP_SUMMARY": "summary.md"}
    settings["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{settings['PATH']}"
    codes = [subprocess.run(["sh", "-c", step["run"]], env=settings).returncode for step in job["steps"][-2:]]
    assert (codes, "| **flip** | 2025-03-02 |" in Path("summary.md").read_text()) == ([0, 1], True)
