"""The column monitors name the column that changed, whatever its type, and are otherwise quiet."""

from datetime import date, timedelta

import pytest

from cityflow_dq.checks import Volume
from cityflow_dq.results import Observation
from cityflow_dq_tests.monitor.orders import CONTRACT, TODAY, findings, history, orders, profile, profiled
from cityflow_dq_tests.monitor.synthetic_series import judge

CENTS = "price * 100 AS price"
DEARER = "round(price * 1.7, 2) AS price"


@pytest.mark.parametrize(
    ("column", "sql", "measure"),
    [
        ("price", "if(luck < 0.1, NULL, price)", "nulls"),
        ("price", "if(luck < 0.1, 0, price)", "zeros"),
        ("price", "if(luck < 0.1, -price, price)", "negatives"),
        ("price", "price * 1.609", "size"),
        ("price", "if(luck < 0.05, price * 100, price)", "tail"),
        ("price", "if(luck < 0.2, 19.99, price)", "value"),
        ("latitude", "latitude + 0.1", "size"),
        ("latitude", "round(latitude, 3)", "precision"),
        ("region", "if(luck < 0.01, 'nrth', region)", "new_values"),
        ("region", "replace(region, 'east', 'west')", "gone"),
        ("region", "if(luck < 0.6, 'west', region)", "value"),
        ("email", "if(luck < 0.1, upper(email), email)", "form"),
        ("email", "if(luck < 0.1, email || ' ', email)", "form"),
        ("email", "if(luck < 0.1, replace(email, 'e', 'Ã©'), email)", "form"),
        ("email", "if(luck < 0.1, replace(email, 'm', 'z'), email)", "character"),
        ("email", "if(luck < 0.1, '', email)", "zeros"),
        ("email", "if(luck < 0.2, 'n/a', email)", None),
        ("email", "email[:15]", None),
        ("id", "if(luck < 0.1, id - 1, id)", "distinct"),
        ("is_gift", "true", "gone"),
        ("tags", "if(luck < 0.3, [], tags)", "empty_lists"),
        ("tags", "list_transform(tags, lambda tag: upper(tag))", "new_values"),
        ("shipped", "shipped + INTERVAL 1 DAY", "size"),
        ("shipped", "date_trunc('hour', shipped)", "precision"),
        ("batch", "replace(batch, '-', '/')", "shape"),
    ],
)
def test_a_fault_gives_one_finding_that_names_its_column(column, sql, measure):
    (found,) = findings(profiled(TODAY, f"{sql} AS {column}"), history())
    assert (found.column, found.measure, found.segment) == (column, measure or found.measure, None)
    assert not found.expected_min <= found.value <= found.expected_max
    assert found.message.startswith(column)
    assert len(found.distribution.labels) == len(found.distribution.today) == len(found.distribution.usual)


@pytest.mark.slow
def test_ordinary_days_are_quiet_although_ids_months_and_batches_move_on():
    days = {(day := date(2024, 1, 1) + timedelta(n)): profiled(day) for n in range(34)}
    assert [each for day in list(days)[28:] for each in findings(days[day], days, day)] == []
    assert findings(profiled(TODAY), history()) == []


def test_a_shift_shows_in_the_distribution():
    drawn = findings(profiled(TODAY, DEARER), history())[0].distribution
    assert drawn.today[0] < drawn.usual[0] and drawn.today[-1] > drawn.usual[-1]
    assert sum(drawn.today) == pytest.approx(1, abs=0.03)


def test_missing_hours_name_the_time_column():
    (found,) = findings(profiled(TODAY, where="hour(placed) < 21"), history())
    assert (found.column, found.measure, found.value) == ("placed", "hours", 0)
    assert found.distribution.today[22] == 0 < found.distribution.usual[22]


def test_a_fault_that_has_come_before_is_still_a_fault():
    earlier = [TODAY - timedelta(back) for back in (4, 12, 20)]
    for fault in ({"where": "hour(placed) < 21"}, {"changes": DEARER}):
        assert findings(
            profiled(TODAY, **fault), history() | {day: profiled(day, **fault) for day in earlier}
        )


def test_a_change_within_a_segment_names_it():
    (found,) = findings(profiled(TODAY, "if(region = 'east', 0, price) AS price"), history())
    assert found.segment == {"column": "region", "value": "east"}
    assert found.message.startswith("price is zero in 100% of region east's ")


def test_one_cause_gives_one_finding_and_two_give_two():
    emptied = ", ".join(f"if(luck < 0.3, NULL, {name}) AS {name}" for name in ("email", "tags", "latitude"))
    (found,) = findings(profiled(TODAY, emptied), history())
    assert {found.column, *found.also} == {"email", "tags", "latitude"}
    both = findings(profiled(TODAY, f"{CENTS}, upper(region) AS region"), history())
    assert {each.column for each in both} == {"price", "region"}


@pytest.mark.slow
def test_on_a_day_of_twenty_rows_one_new_code_is_news():
    past = history(rows=20)
    assert findings(profiled(TODAY, rows=20), past) == []
    (found,) = findings(profiled(TODAY, "if(id % 20 = 3, 'up', region) AS region", rows=20), past)
    assert (found.column, found.value) == ("region", 0.05)
    assert "'up'" in found.message


def test_sensitivity_moves_the_limit():
    slight, clear = (profiled(TODAY, f"round(price * {factor}, 2) AS price") for factor in (1.17, 1.3))
    assert [bool(findings(slight, history(), sensitivity=each)) for each in ("normal", "high")] == [
        False,
        True,
    ]
    assert [bool(findings(clear, history(), sensitivity=each)) for each in ("low", "normal")] == [False, True]


@pytest.mark.slow
def test_an_incident_warns_until_it_has_lasted_or_is_adopted():
    days = [TODAY + timedelta(n) for n in range(12)]
    past = history() | {day: profiled(day, CENTS) for day in days}
    assert [bool(findings(past[day], past, day)) for day in days] == [True] * 10 + [False] * 2
    assert findings(profiled(days[5]), past, days[5]) == []
    assert findings(past[days[1]], past, days[1], adopted=[TODAY]) == []
    assert findings(profiled(days[1]), past, days[1], adopted=[TODAY])[0].column == "price"


def repeated(last, count, special):
    """A long history made of a few days' profiles, which are dearer on the special days."""
    days = [last - timedelta(back) for back in range(1, count)]
    return {
        day: profiled(TODAY - timedelta(1 + day.toordinal() % 5), DEARER if special(day) else "")
        for day in days
    }


@pytest.mark.parametrize(
    ("day", "special"),
    [
        (date(2024, 3, 13), lambda day: date(2023, 3, 16) <= day <= date(2023, 3, 20)),
        (date(2024, 3, 31), lambda day: (day + timedelta(1)).day == 1),
    ],
    ids=["season", "month's end"],
)
def test_a_change_that_history_shows_is_remembered(day, special):
    def warns(when, special):
        past = repeated(when, 430, special)
        counts = {each: {"": Observation(value=900 if special(each) else 400, rows=400)} for each in past}
        volume = judge(Volume(), counts, when, {"": Observation(value=900, rows=900)})
        found = findings(profiled(TODAY, DEARER), past, when)
        return "price" in [each.column for each in found], bool(volume.failing_rows)

    assert warns(day, special) == (False, False)
    assert warns(day, lambda _: False) == (True, True)
    assert warns(day + timedelta(20), special) == (True, True)


@pytest.mark.parametrize("columns", ["*", "placed::DATE AS placed, region, is_gift"])
def test_a_large_day_is_sampled_fairly_whatever_its_order(columns):
    rows = f"SELECT {columns} FROM ({orders(TODAY, 12_000)})"
    found = profile(rows)
    assert found == profile(f"{rows} ORDER BY luck")
    assert (found.rows, round(found.sampled, -3)) == (12_000, 4000)
    assert all(0.22 < each.rows / found.sampled < 0.28 for each in found.segments if each.column == "region")


def test_what_a_sample_would_miss_is_counted_in_all_the_rows():
    found = profile(
        """SELECT if(i = 7, 'rare', 'usual') AS code, if(i = 9, NULL, 1.5) AS amount, i % 180000 AS id
           FROM range(200000) AS numbers(i)"""
    )
    code, amount, ids = found.columns
    assert (code.tallies["value"].counts["rare"], amount.nulls) == (1, 1)
    assert ids.tallies["distinct"].counts["all"] / ids.tallies["distinct"].of == pytest.approx(0.9, abs=0.02)


def test_a_wide_table_has_a_small_profile():
    columns = ", ".join(f"hash(i, {n}) % {2 + n} AS c{n}" for n in range(300))
    assert len(profile(f"SELECT {columns} FROM range(300) AS numbers(i)").model_dump_json()) < 300_000


def test_the_contract_can_ignore_columns_and_name_the_segments():
    columns = {"placed": "timestamp", "is_gift": "boolean"}
    monitors = {"ignore": ["pri*"], "segments": "is_gift"}
    found = profile(orders(TODAY), CONTRACT.model_copy(update={"columns": columns, "monitors": monitors}))
    assert "price" not in [each.name for each in found.columns]
    assert {(each.column, each.value) for each in found.segments} == {("is_gift", True), ("is_gift", False)}
    assert "columns_as_usual" not in CONTRACT.model_copy(update={"monitors": False}).all_checks
