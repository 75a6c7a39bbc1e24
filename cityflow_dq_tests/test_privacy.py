"""Which row values a report has in the home, in alerts and Dagster, in history, and after an erasure."""

import pandas as pd
import pytest

from cityflow_dq import Contract, validate
from cityflow_dq.engine.judge import judge
from cityflow_dq.monitor.explain import PartitionTables, add_findings
from cityflow_dq.privacy import (
    codes_among,
    mark_old_report,
    shareable,
    shareable_rows,
    without_erased,
    without_values,
)
from cityflow_dq.quotes import quote, unmarked, without_columns
from cityflow_dq.results import Distribution, Finding, Measurement, Observation, Report
from cityflow_dq_tests.engine.days import Built

NAME, SALARY = "Zelda Quux", 987654
ROWS = pd.DataFrame(
    {
        "name": [NAME] * 2 + [f"Person {n}" for n in range(98)],
        "status": ["open", "paid"] * 50,
        "salary": [SALARY] + [100] * 99,
        "amount": [NAME, "-7"] + ["1"] * 98,
    }
)
CHECKS = {
    "positive": {"expect": "amount > 0 OR (name = status)", "warn_above": 0},
    "once": {"kind": "unique", "column": "name"},
    "modest": {"expect": "monthly * 12 < 1000", "warn_above": 0},
    "highest": {"kind": "max", "column": "salary", "max": 1000},
    "highest_of_each": {"kind": "max", "column": "salary", "by": "name", "max": 1000},
    "renamed": {"query": "SELECT name AS status, salary AS amount FROM this WHERE salary > 1000"},
    "broken": {"expect": "name::INT > 0"},
}


def contract(**sensitive):
    types = {"name": "text", "status": "text", "salary": "integer", "amount": "integer"}
    columns = {name: {"type": of, "sensitive": sensitive.get(name)} for name, of in types.items()}
    return Contract.model_validate(
        {
            "name": "pay",
            "columns": columns,
            "derived": {"monthly": "salary // 12 * 12 // 12"},
            "checks": CHECKS,
        }
    )


def stored(report):
    return Report.model_validate_json(report.model_dump_json())


@pytest.fixture(scope="module")
def report():
    return stored(validate(ROWS, contract()).report)


def test_the_home_has_the_values_and_no_marks(report):
    assert report.result("once").sample[0]["name"] == NAME
    assert NAME in report.result("broken").message
    assert "\ufdd0" not in report.model_dump_json()


def test_alerts_get_numbers_codes_and_shapes_but_no_other_text(report):
    shared = shareable(contract(), report)
    assert "Zelda" not in shared.model_dump_json()
    row = shared.result("positive").sample[0]
    assert (row["source_row"], row["amount"], row["status"], row["name"]) == (
        2,
        -7,
        "paid",
        "(text like Aa Aa)",
    )
    assert shared.result("broken").message == "its SQL failed: Conversion Error: (hidden)"
    assert shareable(contract(name=False), report).result("once").sample[0]["name"] == NAME
    assert shareable_rows(contract(), [{"name": NAME, "salary": 5}]) == [
        {"name": "(text like Aa Aa)", "salary": 5}
    ]


def test_history_has_the_counts_and_no_values(report):
    seen = Observation(value=1, rows=2)
    kept = without_values(report.model_copy(update={"observations": {"volume": {"": seen, NAME: seen}}}))
    assert "Zelda" not in kept.model_dump_json()
    assert not any(result.sample for result in kept.results)
    assert (kept.checks, kept.observations) == (report.checks, {"volume": {"": seen}})


def test_sensitive_values_of_any_type_are_only_in_the_tables():
    validation = validate(ROWS, contract(name=True, salary=True, amount=True))
    text = validation.report.model_dump_json()
    assert [
        value for value in ("Zelda", str(SALARY), f"{SALARY:,}", str(SALARY // 12)) if value in text
    ] == []
    assert validation.report.result("highest").status == "fail"
    assert NAME in list(validation.clean["name"])


def test_an_erased_value_leaves_the_rest_of_the_evidence(report):
    erased = without_erased(report, [NAME])
    assert "Zelda" not in erased.model_dump_json()
    assert erased.result("modest").sample == report.result("modest").sample != []
    position = (report.result("modest").sample[0]["source_file"], 1)
    assert without_erased(report, [NAME], {position}).result("modest").sample == []


def finding(name):
    drawn = Distribution(labels=[name, "other"], today=[1, 0], usual=[0, 1])
    segment = {"column": "name", "value": NAME}
    return Finding(
        column="name", measure="new", message=f"name has {name}", segment=segment, distribution=drawn
    )


def test_a_finding_is_told_to_each_audience_even_with_words_added_around_it():
    found = finding(quote(NAME, "name"))
    result = judge(contract(), "once", Measurement(failing_rows=1, message=found.message, findings=[found]))
    result.message = f"Still: {result.message}."
    report = stored(Report(status="blocked", results=[result], reasons=[f"once: {result.message}"]))
    assert report.results[0].findings[0].distribution.labels == [NAME, "other"]
    for told in (shareable(contract(), report), without_values(report), without_erased(report, [NAME])):
        assert told.reasons == ["once: Still: name has (hidden)."]
        assert "Zelda" not in told.model_dump_json()


def test_a_report_from_an_earlier_release_hides_whatever_could_be_a_value():
    found = finding(NAME)
    measured = Measurement(
        failing_rows=1, evaluated_rows=4, unit="columns", message=found.message, findings=[found]
    )
    result = judge(contract(), "once", measured)
    old = Report(
        status="blocked", results=[result], reasons=[f"once: {result.message}"], notes=[f"saw {NAME}"]
    )
    kept = without_values(stored(mark_old_report(old)))
    assert "Zelda" not in kept.model_dump_json()
    assert kept.reasons == ["once: 1 of 4 columns fail"]


def test_marked_text_can_lose_one_columns_values():
    text = f"{quote('a', 'name')}, {quote('b', 'status')} in {quote('a,b')}"
    assert unmarked(without_columns(text, [])) == "a, b in a,b"
    assert unmarked(without_columns(text, ["name"])) == "(hidden), b in (hidden)"


@pytest.mark.parametrize(
    ("column", "counts", "codes"),
    [
        ("flag", {"Y": 3, "N": 900}, {"Y", "N"}),
        ("payment_method", {"Credit card": 60, "Cash": 40, "Ann Lee": 1}, {"Credit card", "Cash"}),
        ("note", {"Ann": 500, "Bob": 500}, set()),
        ("customer", {"ann": 500, "bob": 500}, set()),
        ("who_signed", {"AL": 500, "BK": 500}, set()),
        ("tag", {f"t{n}": 100 for n in range(31)}, set()),
    ],
)
def test_only_few_frequent_and_impersonal_values_are_codes(column, counts, codes):
    assert codes_among(column, counts) == codes


@pytest.mark.parametrize(
    ("column", "sensitive", "in_the_home", "in_an_alert"),
    [
        ("name", None, f"where name = {NAME};", "where name = (hidden);"),
        ("name", False, f"where name = {NAME};", f"where name = {NAME};"),
        ("name", True, "were not searched", "were not searched"),
        ("status", None, f"where status = {NAME};", f"where status = {NAME};"),
    ],
)
def test_where_failures_lie_is_told_only_to_those_who_may_know(
    tmp_path, column, sensitive, in_the_home, in_an_alert
):
    columns = {"at": "timestamp", column: {"type": "text", "sensitive": sensitive}, "amount": "integer"}
    lines = [f"2025-03-03 01:00,{NAME},-1"] * 30 + ["2025-03-03 01:00,Other,1"] * 70
    keys = {"columns": columns, "checks": {"positive": "amount > 0"}}
    built = Built(tmp_path, keys, "\n".join([",".join(columns), *lines]))
    tables = PartitionTables("2025-03-03", built.build.files["raw_rows"], {}, [], lambda *_: [])
    add_findings(built.con, built.contract, built.report, tables)
    report = stored(built.report)
    assert in_the_home in report.result("positive").finding
    shared = shareable(built.contract, report)
    assert in_an_alert in shared.result("positive").finding
    assert (NAME in shared.model_dump_json()) == (NAME in in_an_alert)
    assert NAME not in without_values(report).model_dump_json()


@pytest.mark.parametrize(("sensitive", "shown"), [(True, "(hidden)"), (None, "(text like Aa Aa)")])
def test_a_column_of_the_table_called_row_id_is_protected_like_any_other(sensitive, shown):
    columns = {"row_id": {"type": "text", "sensitive": sensitive}}
    own = Contract.model_validate({"name": "rows", "columns": columns})
    assert shareable_rows(own, [{"row_id": "Ann Lee"}]) == [{"row_id": shown}]
