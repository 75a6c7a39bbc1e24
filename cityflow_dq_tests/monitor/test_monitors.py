"""The monitors on whole rows, on entities, over time, at every length of partition, and with personal data."""

import math
import re
from datetime import date, timedelta
from functools import cache

import pytest

from cityflow_dq.contract import Contract, load_contract
from cityflow_dq.engine.judge import judge
from cityflow_dq.engine.profile import Profile
from cityflow_dq.monitor.history import against_history
from cityflow_dq.privacy import shareable
from cityflow_dq.results import Observation
from cityflow_dq_tests.monitor.builds import Earlier, expected
from cityflow_dq_tests.monitor.orders import CONTRACT, TODAY, findings, history, orders, profile, profiled

NAME = "columns_as_usual"
CENTS = "price * 100 AS price"


def named(found):
    return [(each.column, each.measure) for each in found]


# Whole rows


@pytest.mark.slow
def test_a_day_that_repeats_an_earlier_one_names_it():
    earlier = TODAY - timedelta(3)
    moved = "placed + INTERVAL 3 DAY AS placed, shipped + INTERVAL 3 DAY AS shipped, 'load again' AS batch"
    first, *_ = findings(profiled(earlier, moved), history())
    assert first.message.startswith(f"the rows repeat those of {earlier}, apart from their times")


def test_a_large_day_that_is_repeated_has_the_same_sketch():
    rows = f"({orders(TODAY, 12_000)})"
    later = f"SELECT * REPLACE (placed + INTERVAL 25 HOUR AS placed) FROM {rows}"
    assert profile(f"FROM {rows}").sketch == profile(later).sketch != []


@pytest.mark.parametrize(("price", "cause"), [("price", "copies"), ("price + 1", "distinct")])
def test_rows_that_a_join_doubled_are_one_finding(price, cause):
    rows = f"({orders(TODAY)})"
    again = f"SELECT * REPLACE ({price} AS price) FROM {rows} WHERE luck < 0.3"
    (found,) = findings(profile(f"SELECT * EXCLUDE (luck) FROM (FROM {rows} UNION ALL {again})"), history())
    assert found.measure == cause


def test_a_missing_segment_is_named():
    (found,) = findings(profiled(TODAY, where="region != 'east'"), history())
    assert found.message.startswith("region no longer has 'east', usually in 2")


@pytest.mark.slow
def test_a_finding_gives_the_range_that_the_figure_has_kept_to():
    usual = "if(luck < 0.5, NULL, price) AS price"
    past = {day: profiled(day, usual, rows=2000) for day in history()}
    lost = "if(luck < 0.5 OR region = 'east', NULL, price) AS price"
    (found,) = findings(profiled(TODAY, lost, rows=2000), past)
    assert found.segment == {"column": "region", "value": "east"}
    low, high = map(int, re.findall(r"usually (\d+)% to (\d+)%", found.message)[0])
    assert 100 * found.expected_min < 40 < low < 50 < high < 60 < 100 * found.expected_max


def test_a_new_label_is_news_only_once():
    days = [TODAY + timedelta(n) for n in range(3)]
    past = history() | {day: profiled(day, "if(luck < 0.1, 'Zanzibar', region) AS region") for day in days}
    assert [named(findings(past[day], past, day)) for day in days] == [[("region", "new_values")], [], []]


# Entities


@cache
def quotes(day, changes="", where="true"):
    """Forty shares whose prices differ widely, and move a little each day."""
    noise = f"(hash(i, {day.toordinal()}) % 1000 / 1000)"
    rows = f"""SELECT TIMESTAMP '{day}' AS placed, 'Holder ' || chr(65 + i::INT % 26) || i AS holder,
        round(exp(i / 8) * (10 + {noise} / 5), 2) AS low, round(low * (1.005 + {noise} / 100), 2) AS high,
        (1000 + hash(i, {day.toordinal()}, 1) % 300)::BIGINT AS traded, i FROM range(40) AS numbers(i)"""
    replaced = f"REPLACE ({changes})" if changes else ""
    return profile(f"SELECT * EXCLUDE (i) {replaced} FROM ({rows}) WHERE {where}")


def market(days=28):
    return {(day := TODAY - timedelta(back)): quotes(day) for back in range(1, days + 1)}


@pytest.mark.parametrize(
    ("changes", "where", "says"),
    [
        ("if(i = 7, traded * 10, traded) AS traded", "true", "for holder 'Holder H7'; usually"),
        ("(traded * 1.6)::BIGINT AS traded", "true", "traded has a typical size of 1,7"),
        ("low AS high, high AS low", "true", "high is below low in 100% of 40 values; usually 0%"),
        ("", "i != 7", "holder no longer has 'Holder H7', usually in 2.5% of the rows"),
    ],
    ids=["one wild cell", "a factor for all", "swapped", "gone"],
)
def test_entities_are_compared_with_their_own_past(changes, where, says):
    assert findings(quotes(TODAY), market()) == []
    (found,) = findings(quotes(TODAY, changes, where), market())
    assert says in found.message


def test_one_entity_of_many_is_missed_only_where_none_has_left_before():
    def sensors(first):
        rows = (
            f"SELECT TIMESTAMP '{TODAY}' AS placed, 'Sensor ' || i AS name FROM range({first}, 150) AS n(i)"
        )
        return profile(rows)

    def gone(today, past):
        return [each.column for each in findings(today, past) if each.measure == "gone"]

    fixed = dict.fromkeys(history(), sensors(1))
    shrunk = fixed | {min(fixed): sensors(0)}
    assert [gone(sensors(2), fixed), gone(sensors(2), shrunk)] == [["name"], []]
    assert gone(sensors(6), shrunk) == ["name"]


def test_the_day_after_a_wild_cell_is_quiet():
    yesterday = TODAY - timedelta(1)
    past = market() | {yesterday: quotes(yesterday, "if(i = 7, traded * 10, traded) AS traded")}
    assert findings(quotes(TODAY), past) == []


def test_a_shuffled_column_no_longer_goes_with_the_others():
    def parcels(day, seed):
        weight = f"(1 + hash(i, {day.toordinal()}, {{}}) % 500)"
        return profile(
            f"""SELECT TIMESTAMP '{day}' + to_minutes(i::INT) AS placed, {weight.format(0)} / 10 AS weight,
                {weight.format(0)} / 7 AS volume, {weight.format(seed)} * 999 AS cost FROM range(200) AS numbers(i)"""
        )

    past = {day: parcels(day, 0) for day in history()}
    (found,) = findings(parcels(TODAY, 1), past)
    assert found.message.startswith("cost no longer goes with weight")


# Over time


@pytest.mark.slow
def test_a_slow_drift_is_told_once():
    days = [TODAY + timedelta(n) for n in range(24)]
    past = market(36) | {
        day: quotes(day, f"(traded * {1.016**n})::BIGINT AS traded") for n, day in enumerate(days)
    }
    assert [each for day in days for each in named(findings(past[day], past, day))] == [("traded", "drift")]


def replay(contract, days, acks=()):
    """Judge each day's profile in turn after the usual history, as a run does."""
    earlier, results = [Earlier(str(day), each) for day, each in sorted(history().items())], []
    for day, today in days.items():
        found = against_history(contract, str(day), today, {}, earlier, acks)[NAME]
        results.append(result := judge(contract, NAME, found))
        warned, failed = ((NAME,) * (result.status == status) for status in ("warn", "fail"))
        earlier.append(Earlier(str(day), today, warnings=warned, blocked_by=failed))
    return [each.status + " now usual" * each.now_usual for each in results]


def in_cents(count):
    return {(day := TODAY + timedelta(n)): profiled(day, CENTS) for n in range(count)}


BLOCKING = CONTRACT.model_copy(
    update={"columns": {"placed": "timestamp", "price": "number"}, "monitors": {"block": ["price"]}}
)


@pytest.mark.slow
def test_a_lasting_warning_ends_as_now_usual_and_a_mended_one_does_not():
    assert replay(CONTRACT, in_cents(12)) == ["warn"] * 10 + ["pass now usual", "pass"]
    mended = TODAY + timedelta(2)
    assert replay(CONTRACT, in_cents(2) | {mended: profiled(mended)}) == ["warn", "warn", "pass"]


def test_what_blocks_never_becomes_usual_by_itself():
    assert replay(BLOCKING, in_cents(14)) == ["fail"] * 14


def test_an_expected_change_passes_from_its_first_day():
    acks = [expected(NAME, TODAY, TODAY + timedelta(1), ["price"])]
    assert replay(BLOCKING, in_cents(3), acks) == ["pass now usual", "pass", "pass"]
    assert replay(BLOCKING, in_cents(1), [expected(NAME, TODAY, columns=["region"])]) == ["fail"]


def volume(contract, partition, rows, earlier, acks=()):
    observed = {"volume": {"": Observation(value=rows, rows=rows)}}
    return against_history(contract, partition, None, observed, earlier, acks)["volume"]


def test_a_month_s_end_on_a_closed_saturday_is_not_news():
    days = [day for n in range(91) if (day := date(2024, 6, 1) + timedelta(n)).weekday() < 5 or day.day == 30]
    ends = (date(2024, 6, 30), date(2024, 7, 31))
    earlier = [Earlier(str(day), total_rows=5000 if day in ends else 1000) for day in days]
    assert volume(CONTRACT, "2024-08-31", 5000, earlier).failing_rows == 0
    assert volume(CONTRACT, "2024-08-24", 5000, earlier[:-5]).failing_rows == 1


# Lengths of partition


def with_length(length, count, rows=lambda key: 1000):
    contract = CONTRACT.model_copy(update={"partition": length})
    first = contract.grain.at(date(2021, 1, 4))
    *keys, key = (contract.grain.shift(first, n) for n in range(count + 1))
    return contract, key, [Earlier(each, total_rows=rows(each)) for each in keys]


@pytest.mark.parametrize(
    ("length", "needed", "words"),
    [
        ("hour", 28 * 24, "27 of the 28 earlier hours at 23:00"),
        ("day", 28, "27 of the 28 earlier days"),
        ("week", 12, "11 of the 12 earlier weeks"),
        ("month", 12, "11 of the 12 earlier months"),
    ],
)
def test_each_length_starts_in_its_own_time_and_says_its_own_name(length, needed, words):
    contract, key, earlier = with_length(length, needed)
    assert words in volume(contract, earlier[-1].partition, 1000, earlier[:-1]).message
    halved = volume(contract, key, 500, earlier)
    assert (halved.failing_rows, halved.unit) == (1, f"{length}s")
    assert length == "day" or length in halved.message


def busy_by_day(key):
    return round(1000 + 900 * math.sin(int(key[11:13]) / 4))


def test_an_hour_is_compared_with_like_hours():
    contract, key, earlier = with_length("hour", 30 * 24 + 19, busy_by_day)
    assert busy_by_day(key) < 150
    assert [volume(contract, key, rows, earlier).failing_rows for rows in (busy_by_day(key), 1000)] == [0, 1]


def test_an_expected_change_of_one_hour_holds_for_every_hour():
    first = "2021-02-03-10:00"
    contract, _, earlier = with_length("hour", 32 * 24, lambda key: 3000 if key >= first else 1000)
    for n in (30 * 24 + 15, 31 * 24 + 15):
        key = earlier[n].partition
        assert volume(contract, key, 3000, earlier[:n]).failing_rows == 1
        assert volume(contract, key, 3000, earlier[:n], [expected("volume", first)]).failing_rows == 0


def test_a_year_of_hours_costs_no_more_reading_than_two_months():
    def reads(days):
        contract, key, earlier = with_length("hour", days * 24)
        for each in earlier:
            each.stored = quotes(TODAY)
        against_history(contract, key, quotes(TODAY), {}, earlier, [])
        return sum(each.reads for each in earlier)

    assert reads(370) == reads(60) < 100


@pytest.mark.parametrize(("length", "warnings"), [("week", 3), ("month", 2)])
def test_a_lasting_change_is_news_for_fewer_of_the_longer_partitions(length, warnings):
    contract, _, earlier = with_length(length, 20)
    for each in earlier[15:]:
        each.total_rows = 3000
    found = [volume(contract, earlier[n].partition, 3000, earlier[:n]).failing_rows for n in range(15, 20)]
    assert found == [1] * warnings + [0] * (5 - warnings)


def test_a_month_that_was_unusual_last_year_too_is_usual():
    contract, key, earlier = with_length("month", 23, lambda key: 3000 if key[5:7] == "12" else 1000)
    assert "in this month last year" in volume(contract, key, 3100, earlier).message
    assert volume(contract, earlier[-1].partition, 3100, earlier[:-1]).failing_rows == 1


# The built-in checks


def test_a_partitioned_dataset_watches_its_volume_and_its_quarantined_share():
    earlier = [Earlier(str(day), total_rows=1000, rows_failed_any_check=10) for day in sorted(history())]
    observed = {"quarantined_share": {"": Observation(value=200, rows=1000)}}
    found = against_history(CONTRACT, str(TODAY), None, observed, earlier, [])["quarantined_share"]
    assert (found.failing_rows, found.value, found.expected) == (1, 0.2, 0.01)
    assert volume(CONTRACT, str(TODAY), 400, earlier).failing_rows == 1


def test_a_contract_s_own_checks_take_the_place_of_the_built_in_ones():
    own = CONTRACT.model_copy(update={"checks": {"rows_as_usual": {"kind": "volume"}}})
    assert "volume" not in own.all_checks
    assert "quarantined_share" not in load_contract("yellow").all_checks


# Personal data


def test_an_entity_s_name_stays_out_of_alerts():
    earlier = [Earlier(str(day), each) for day, each in sorted(market().items())]
    for today in (quotes(TODAY, "if(i = 7, traded * 10, traded) AS traded"), quotes(TODAY, where="i != 7")):
        result = judge(CONTRACT, NAME, against_history(CONTRACT, str(TODAY), today, {}, earlier, [])[NAME])
        assert "Holder H7" in result.message
        assert "Holder" not in shareable(CONTRACT, result).model_dump_json()


@pytest.mark.parametrize(
    ("kind", "sql", "value"),
    [
        ("text", "['Quentin', 'Zelda'][1 + i % 2]", "Quentin"),
        ("text", "'Quentin ' || i", "Quentin"),
        ("integer", "770077 + i", "77007"),
        ("number", "4321.75", "4321"),
        ("text_list", "['Quentin']", "Quentin"),
    ],
)
def test_a_sensitive_column_s_values_are_in_no_profile(kind, sql, value):
    def stored(sensitive):
        columns = {"placed": "timestamp", "secret": {"type": kind, "sensitive": sensitive}}
        contract = Contract(name="orders", time_column="placed", columns=columns)
        rows = (
            f"SELECT TIMESTAMP '{TODAY}' AS placed, {sql} AS secret, i / 3 AS amount FROM range(30) AS n(i)"
        )
        return profile(rows, contract).to_json().decode()

    assert value in stored(False)
    assert value not in stored(True)


# The profile


@pytest.mark.parametrize("rows", [100, 20_000])
def test_a_profile_has_each_mean_with_its_count(rows):
    found = profile(f"SELECT if(i % 4 = 0, NULL, i % 2 * 3.0) AS amount FROM range({rows}) AS numbers(i)")
    (amount,) = Profile.model_validate_json(found.to_json()).columns
    assert (amount.present, amount.mean) == (rows * 3 // 4, pytest.approx(2))


def test_extreme_and_missing_numbers_are_profiled_and_judged():
    def day(when, odd):
        values = f"([{odd}, -1e308, 0, 1e-300, NULL, 'nan'::DOUBLE, 'inf'::DOUBLE])"
        return profile(
            f"SELECT TIMESTAMP '{when}' AS placed, 'e' || i AS id, {values}[1 + i % 7] AS x FROM range(70) AS n(i)"
        )

    past = {each: Profile.model_validate_json(day(each, "1e308").to_json()) for each in history()}
    assert findings(day(TODAY, "1e308"), past) == []
    assert [each.column for each in findings(day(TODAY, "0"), past)] == ["x"]
