"""Days of made-up orders with a column of every type, profiled without a pipeline."""

from datetime import date, timedelta
from functools import cache

from cityflow_dq.contract import Contract
from cityflow_dq.engine.profiler import profile_rows
from cityflow_dq.monitor.history import against_history
from cityflow_dq.quotes import unmarked
from cityflow_dq.sql import connect
from cityflow_dq_tests.monitor.builds import Earlier, expected

TODAY = date(2024, 3, 13)
CONTRACT = Contract(name="orders", time_column="placed", columns={"placed": "timestamp"})


def orders(day, rows=400):
    """A query for a day's orders. `luck` is uniform between 0 and 1."""

    def draw(n):
        return f"(hash({day.toordinal()} * 100000007::BIGINT + i * 37 + {n}) % 10000 / 10000)"

    return f"""SELECT DATE '{day}' + to_seconds(((6 + 18 * {draw(1)}) * 3600)::INT - 1) AS placed,
        placed + to_minutes((600 + 900 * {draw(2)})::INT) AS shipped,
        {day.toordinal()} * 10000000::BIGINT + i AS id, {day.month} AS month, 'load {day}' AS batch,
        ['north', 'south', 'east', 'west'][1 + floor(4 * {draw(3)})::INT] AS region,
        round(exp(2 + 2 * {draw(4)}), 2) AS price, round(40.6 + 0.2 * {draw(5)}, 5) AS latitude,
        'User' || (100000 * {draw(6)})::INT || '@example.com' AS email, {draw(7)} < 0.3 AS is_gift,
        ['red', 'blue', 'green'][:1 + floor(3 * {draw(8)})::INT] AS tags, {draw(9)} AS luck
        FROM range({rows}) AS numbers(i)"""


@cache
def _connection():
    return connect()


def profile(query, contract=CONTRACT):
    return profile_rows(_connection(), contract, f"({query})")


@cache
def profiled(day, changes="", rows=400, where="true"):
    replaced = f"REPLACE ({changes})" if changes else ""
    return profile(f"SELECT * EXCLUDE (luck) {replaced} FROM ({orders(day, rows)}) WHERE {where}")


def history(rows=400, days=29):
    return {(day := TODAY - timedelta(back)): profiled(day, rows=rows) for back in range(1, days + 1)}


def findings(today, past, day=TODAY, adopted=(), **monitors):
    contract = CONTRACT.model_copy(update={"monitors": monitors}) if monitors else CONTRACT
    earlier = [Earlier(str(each), past[each]) for each in sorted(past) if each < day]
    acks = [expected("columns_as_usual", each) for each in adopted]
    found = against_history(contract, str(day), today, {}, earlier, acks)["columns_as_usual"].findings
    return [each.model_copy(update={"message": unmarked(each.message)}) for each in found]
