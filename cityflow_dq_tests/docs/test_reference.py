"""The examples of contract.md, checks.md and python.md run, and find what the pages say."""

import doctest
import shlex
from datetime import date

import pandas as pd
import pytest

from cityflow_dq import load_contract, validate
from cityflow_dq.authoring.lint import lint
from cityflow_dq.demo import write_month
from cityflow_dq_tests.authoring.running import run_days
from cityflow_dq_tests.checks.judging import failing_rows
from cityflow_dq_tests.contract.test_json_schema import is_valid
from cityflow_dq_tests.docs.pages import blocks, files, read, written
from cityflow_dq_tests.trips import cli

CONTRACT, CHECKS, PYTHON = [read(f"docs/{name}.md") for name in ("contract", "checks", "python")]


def table_rows(page, heading):
    section = page.partition(f"\n## {heading}\n")[2].partition("\n## ")[0]
    rows = [[cell.strip() for cell in line.split("|")[1:-1]] for line in section.splitlines()]
    return [row for row in rows if row and row[0][:1] in ("`", "")]


# contract.md

NOT_PASSING = {
    "shop.yaml": {},
    "derived.yaml": {"shipped_soon": ("warn", [5])},
    "thresholds.yaml": {"shipped": ("warn", [3]), "small_in_france": ("fail", [4])},
    "placement.yaml": {"none_arrives_negative": ("fail", [2])},
    "dataset.yaml": {"order_id_is_the_key": ("fail", [5])},
    "repairs.yaml": {},
    "waivers.yaml": {"order_id_is_the_key": ("fail", [5])},
    "renamed.yaml": {},
    "lookups.yaml": {"known_country": ("warn", [3])},
    "summaries.yaml": {"known_country": ("warn", [3])},
}


@pytest.fixture
def shop(tmp_path, monkeypatch):
    monkeypatch.chdir(written(CONTRACT, tmp_path))


@pytest.mark.parametrize("name", [n for n in files(CONTRACT) if n.endswith(".yaml") and n != "strict.yaml"])
def test_a_contract_finds_what_its_comments_say(shop, name):
    assert is_valid(files(CONTRACT)[name])
    found = validate("orders.csv", name)
    others = [each for each in found.results if each.status != "pass"]
    assert {each.name: (each.status, failing_rows(found, each.name)) for each in others} == NOT_PASSING[name]
    repairs = ["0.0", "2025-03-02 15:00:00"] if name == "repairs.yaml" else []
    assert found.repairs.value_after.tolist() == repairs
    assert found.quarantine.source_row.tolist() == ([] if repairs else [2])


@pytest.mark.parametrize(
    ("name", "second_day"), [("dataset.yaml", ("blocked", "fail")), ("waivers.yaml", ("published", "waived"))]
)
def test_a_repeated_key_blocks_its_day_unless_waived(shop, tmp_path, name, second_day):
    reports = run_days(tmp_path / "home", name, "orders.csv")
    statuses = [(each.status, each.result("order_id_is_the_key").status) for each in reports]
    assert statuses == [("published", "pass"), second_day]


def test_the_summary(shop, tmp_path):
    run_days(tmp_path / "home", "summaries.yaml", "orders.csv", [date(2025, 3, 1)])
    rows = pd.read_parquet(tmp_path / "home/data/daily_sales")[["region", "orders", "revenue"]]
    assert rows.to_numpy().tolist() == [["Islands", 1, 20], ["Unknown", 1, 40]]


@pytest.mark.slow
def test_the_contract_that_extends_yellow(shop, tmp_path):
    write_month(path := tmp_path / "trips.parquet", date(2024, 1, 1), 310)
    good = validate(path, "yellow").clean.head(3)[list(load_contract("yellow").columns)]
    trips = good.assign(fare_amount=[300, 301, 9], tip_amount=[200, 0, 201], payment_type=1)
    found = validate(trips, "strict.yaml")
    held = found.quarantine.failed_checks.map(list).tolist()
    assert held == [["fare_amount_out_of_range"], ["tip_is_plausible"]]
    assert (found.passed, "known_vendor" in found.report.checks) == (False, False)


def test_the_commands(shop):
    done = [cli(*shlex.split(line)[1:]) for line in "".join(blocks(CONTRACT, "sh")).splitlines()]
    assert {each.exit_code for each in done} == {0}
    said = "".join(each.stdout for each in done)
    assert (said.count("is valid"), "Warning" in said) == (2, False)
    assert validate("orders.csv", "draft.yaml").passed


# checks.md

EXAMPLES = {
    "unreadable_value" if row[0] == "`readable`" else f"example_{n}": row
    for n, row in enumerate(table_rows(CHECKS, "Kinds"))
}


@pytest.fixture(scope="module")
def parcels(tmp_path_factory):
    path = written(CHECKS, tmp_path_factory.mktemp("parcels")) / "parcels.yaml"
    examples = "".join(f"  {name}: {row[2].strip('`')}\n" for name, row in EXAMPLES.items())
    path.write_text(files(CHECKS)[path.name] + examples, encoding="utf-8")
    assert (lint(path).errors, is_valid(path.read_text(encoding="utf-8"))) == ([], True)
    return load_contract(path), validate(path.with_name("parcels_2025-02.csv"), path)


def in_words(found, name):
    result, rows = found.report.result(name), failing_rows(found, name)
    if "no history" in result.message:
        return "no history"
    if result.value is not None and result.unit != "days":
        return f"{result.value:.3g}, {({'pass': 'a pass', 'fail': 'a failure'})[result.status]}"
    if result.status != "fail":
        return "nothing" if result.status == "pass" else result.status
    if rows:
        return f"row{'s' * (len(rows) > 1)} {', '.join(map(str, rows))}"
    return f"{result.failing_rows} of {result.evaluated_rows} {result.unit}"


@pytest.mark.parametrize("name", EXAMPLES)
def test_an_example_finds_what_its_row_says(parcels, name):
    (loaded, found), (kind, *_, finds) = parcels, EXAMPLES[name]
    assert kind in ("", f"`{loaded.checks[name].kind}`")
    assert in_words(found, name) == finds


# python.md


def test_the_python_session(tmp_path, monkeypatch):
    monkeypatch.chdir(written(PYTHON, tmp_path))
    session = doctest.DocTestParser().get_doctest("".join(blocks(PYTHON, "pycon")), {}, "python.md", None, 0)
    failed, attempted = doctest.DocTestRunner().run(session)
    assert (failed, attempted) == (0, PYTHON.count(">>> "))
