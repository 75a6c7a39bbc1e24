import csv
import random
from datetime import datetime, timedelta

import pandas as pd
import pytest

from cityflow_dq import SourceError, check, load_contract
from cityflow_dq.authoring.draft import draft_contract
from cityflow_dq.authoring.lint import lint
from cityflow_dq_tests.authoring.running import run_days


def drafted(path, folder, warnings=()):
    """The draft of a file, which lints clean and which the file passes."""
    place = folder / "draft.yaml"
    place.write_text(draft_contract(path), encoding="utf-8")
    linted = lint(place)
    assert (linted.errors, linted.warnings) == ([], [])
    assert [each.name for each in check(path, place).with_status("warn", "fail")] == list(warnings)
    return load_contract(place)


def write_csv(path, header, rows):
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([header, *rows])
    return path


@pytest.fixture(scope="module")
def orders(tmp_path_factory):
    folder, rng, start = tmp_path_factory.mktemp("orders"), random.Random(1), datetime(2024, 5, 1)
    numbers = range(200)
    frame = pd.DataFrame(
        {
            "birth_date": [(start - timedelta(rng.randrange(9000, 20000))).date() for _ in numbers],
            "order_id": [5000 + n for n in numbers],
            "customer_id": [rng.randrange(100, 190) for _ in numbers],
            "created_at": [start + timedelta(minutes=14 * n) for n in numbers],
            "shipped_at": [start + timedelta(minutes=14 * n + 90) if n % 10 else None for n in numbers],
            "seconds": [1_714_521_600 + 840 * n for n in numbers],
            "zip": [rng.randrange(10001, 10300) for _ in numbers],
            "status": [rng.choice(["new", "paid", "NO"]) for _ in numbers],
            "note": [rng.choice(["thanks", "call me"]) for _ in numbers],
            "street": [f"{rng.randrange(99)} Main St" for _ in numbers],
            "amount": [round(rng.uniform(5, 80), 2) if n % 50 else -9 for n in numbers],
        }
    )
    frame.to_csv(path := folder / "orders_2024-05.csv", index=False)
    return path, drafted(path, folder)


def test_it_suggests_what_the_rows_show_and_no_junk(orders):
    contract = orders[1]
    assert (contract.name, contract.time_column) == ("orders", "created_at")
    assert {name: each.kind for name, each in contract.checks.items()} == {
        "order_id_is_the_key": "primary_key",
        "required_values": "not_null",
        "shipped_at_is_present": "not_null",
        "known_status": "accepted_values",
        "amount_in_range": "range",
        "shipped_at_in_order": "compare",
        "volume": "volume",
    }
    assert contract.checks["known_status"].values == ["NO", "new", "paid"]
    amounts = contract.checks["amount_in_range"]
    assert (amounts.min, amounts.max >= 160, amounts.warn_above) == (0, True, "4%")


def test_the_draft_runs_through_the_daily_pipeline(orders, tmp_path):
    path, contract = orders
    reports = run_days(tmp_path / "home", contract, path, [datetime(2024, 5, day).date() for day in (1, 2)])
    assert [(each.status, each.with_status("warn")) for each in reports] == [("published", [])] * 2


NAMES = [
    *("a: b", "# c", "it's", 'say "hi"', 'x"); DROP TABLE t; --', "null", "1", "<<", "[x]", "{y}", "a\\b"),
    *(
        "größe",
        "日本",
        "日本語",
        "kind",
        "extends",
        "day",
        "source_row",
        "Failed_Checks",
        "a\u2028b",
        "%",
        "*",
    ),
]
VALUES = ["- a: b", "'; --", "\\n #", "true", "010", "${HOME}", "\x1b[31m", "😀"]


def test_hostile_names_and_values_stay_text(tmp_path):
    rows = [[f"2024-01-01 10:{n % 60:02}", *[VALUES[n % len(VALUES)]] * len(NAMES)] for n in range(96)]
    path = write_csv(tmp_path / "# a: 'b'.csv", ["at: #1", *NAMES], rows)
    contract = drafted(path, tmp_path)
    spellings = [(column.aliases or [name])[0] for name, column in contract.columns.items()]
    assert (spellings, contract.time_column) == (["at: #1", *NAMES], "at: #1")
    accepted = [each.values for each in contract.checks.values() if each.kind == "accepted_values"]
    assert len(accepted) > 15
    assert all(values == sorted(VALUES) for values in accepted)
    assert [each.status for each in run_days(tmp_path / "home", contract, path)] == ["published"]


@pytest.mark.parametrize(
    ("text", "time_column", "warnings"),
    [
        pytest.param("x\n1\n", None, [], id="one cell"),
        pytest.param("t,x\n2024-01-01,\n,\n2024-01-02,\n2024-01-03,\n,1\n", None, [], id="a row has no time"),
        pytest.param("t,x\n01/02/2024,1\n01/03/2024,1\n", "t", [], id="day or month"),
        pytest.param("x;y\n1.234;a\n2.345;b\n", None, [], id="point or comma"),
        pytest.param("t,x\n1950-01-01,1\n1990-01-01,2\n2020-01-01,3\n", None, [], id="far apart"),
        pytest.param(
            "a,a,_dq_b,c_2\n1,2,3,4\n", None, ["unknown_columns"], id="names that cannot be declared"
        ),
        pytest.param("x,y\n" + "1,1\n" * 19 + "abc,1\n1,2,3\n1,1\n", None, [], id="unreadable"),
        pytest.param("x,y\n" + "1e300,1e-300\n-1e300,2e-300\n" * 15, None, [], id="extremes"),
        pytest.param("x,y\n" + '"two\nlines",1\n' * 30, None, [], id="line breaks"),
    ],
)
def test_odd_files(tmp_path, text, time_column, warnings):
    (tmp_path / "odd.csv").write_text(text)
    assert drafted(tmp_path / "odd.csv", tmp_path, warnings).time_column == time_column


@pytest.mark.parametrize(
    ("values", "of", "reading"),
    [
        (["01/02/2024", "01/03/2024"], "date", {"date_order": "month_first"}),
        (["01.02.2024 10:00", "02.02.2024 9:30"], "timestamp", {"date_order": "day_first"}),
        (["$31,000", "$900"], "number", {"decimal": "point"}),
        (["01/02/2024", "45/45/2024"], "text", {}),
        (["007", "012"], "text", {}),
    ],
)
def test_a_convention_that_the_file_does_not_show_is_guessed_aloud(tmp_path, values, of, reading):
    (path := tmp_path / "t.tsv").write_text("x\ty\n" + "".join(f"{value}\ta\n" for value in values))
    contract = drafted(path, tmp_path)
    assert (contract.columns["x"].type, contract.reading.model_dump(exclude_defaults=True)) == (of, reading)
    assert ("a guess" in (tmp_path / "draft.yaml").read_text()) == bool(reading)


def test_parquet_with_lists_structs_and_times_as_text(tmp_path):
    columns = {"t": ["2024-01-01 10:00:00"] * 30, "tags": [["a"]] * 30, "s": [{"a": 1}] * 30, "ok": True}
    pd.DataFrame(columns | {"x": [float("inf"), *range(29)]}).to_parquet(tmp_path / "t.parquet")
    contract = drafted(tmp_path / "t.parquet", tmp_path, ["unknown_columns"])
    assert [each.type for each in contract.columns.values()] == [
        "timestamp",
        "text_list",
        "boolean",
        "number",
    ]


@pytest.mark.parametrize("content", [None, b"", b"a,b\n", b"<html></html>", b"a,a\n1,2\n"])
def test_a_file_that_gives_no_draft(tmp_path, content):
    if content is not None:
        (tmp_path / "t.csv").write_bytes(content)
    with pytest.raises(SourceError, match=r"t\.csv"):
        draft_contract(tmp_path / "t.csv")


@pytest.mark.slow
def test_every_real_file_passes_its_draft(shared, tmp_path):
    paths = [path for path in sorted((shared / "data").glob("*/*")) if path.parent.name != "green"]
    for path in [*paths, shared / "data/green/green_tripdata_2024-01.parquet"]:
        assert drafted(path, tmp_path).checks, path


def test_accents_do_not_break_up_names(tmp_path):
    (path := tmp_path / "März.csv").write_text(
        "Gerät,n\n" + "".join(f"{'AB'[n % 2]},{n}\n" for n in range(200)), encoding="utf-8"
    )
    contract = drafted(path, tmp_path)
    assert (contract.name, "known_gerat" in contract.checks) == ("marz", True)
