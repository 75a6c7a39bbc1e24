"""Search every byte of a home, its Dagster instance, the logs and the alerts for a planted person."""

import logging
from datetime import date, timedelta

import pytest

from cityflow_dq_tests.daily_orders import listen
from cityflow_dq_tests.people import MAIL, NAME, People, hers, holders, visit

pytestmark = pytest.mark.slow
DAYS = [str(date(2025, 3, 1) + timedelta(n)) for n in range(17)]
SALARY = 987654
CONTRACT = """rows: sales
time_column: at
columns:
  id: integer
  at: timestamp
  name: {type: text, sensitive: MARK}
  mail: {type: text, sensitive: MARK}
  salary: {type: integer, sensitive: MARK}
  amount: number
derived: {shouted: upper(name)}
lookups: {staff: {key: who, columns: {who: {type: text, sensitive: MARK}}}}
checks:
  positive: {expect: "amount > 0 OR name = mail OR shouted = ''", warn_above: 0, quarantine: true}
  one_visit: {kind: unique, column: mail, warn_above: 0}
  one_ever: {kind: unique, columns: [id, name], scope: dataset, warn_above: 0}
  shaped: {kind: pattern, column: name, pattern: 'Person \\d+', warn_above: 0}
  modest: {kind: range, column: salary, max: 1000, warn_above: 0}
  highest: {kind: max, column: salary, by: name, max: 1000, warn_above: 0}
  top: {kind: max, column: salary, max: 1000, warn_above: 0}
  listed: {query: "SELECT name AS label, salary FROM this WHERE salary > 1000", warn_above: 0}
  converts: {expect: "id < 50 OR name::INT > 0", warn_above: 0}
  visits: {kind: volume, by: name}
summaries:
  takings: {group_by: {who: name}, measures: {sold: {function: count}, paid: {function: max, column: salary}}}
"""
PLANTED = ("Zelda", "Quux", "zq77")
FIGURES = (str(SALARY), f"{SALARY:,}")


def deliver_days(people, mark, days=DAYS[-3:-1]):
    """Give it some ordinary days, a day that is mostly hers, and a file that cannot be read."""
    people.base = CONTRACT.replace("MARK", mark)
    people.extend()
    (people.source / "staff.csv").write_text("who\nPerson 1\n")
    rows = [visit(day, n, salary=100) for day in days for n in range(30)]
    rows += [hers(DAYS[-2], n, salary=SALARY, amount=n % 9 - 1) for n in range(30, 59)] * 2
    rows += [hers(DAYS[-2], 59, salary=f"{NAME} knows"), hers("2009-01-01", 1, salary=SALARY)]
    with people.write(rows).open("a") as file:
        file.write(f"60,{DAYS[-2]} 11:00:00,{NAME},{MAIL},1,{SALARY},too,many\n")
    (people.source / f"sales_{DAYS[-1]}.csv").write_text(f"1,{DAYS[-1]} 10:00,{NAME},{MAIL},1,{SALARY}\n" * 2)


def outside_the_tables(people, *texts):
    return [key for key in holders(people.home, *texts) if not key.endswith(".parquet")]


def found_in(text, planted):
    return [each for each in planted if each.lower() in text.lower()]


def test_by_default_text_reaches_no_alert_no_log_and_not_dagster(tmp_path, monkeypatch, caplog):
    people, alerts = People(tmp_path), listen(monkeypatch)
    deliver_days(people, "null", DAYS[:-1])
    people.run(DAYS[0], DAYS[-3])  # for the monitors to compare with
    caplog.set_level(logging.DEBUG, "cityflow_dq")
    assert people.cli("run", *DAYS[-2:]).exit_code == 1
    assert found_in(str(alerts), ["shaped", "converts", "schema"]) == ["shaped", "converts", "schema"]
    assert found_in(f"{alerts} {caplog.text}", PLANTED) == []
    assert holders(people.home / "dagster", "shaped")
    lasting = ("dagster/", "log/", "state/alerts/", "state/checkpoint", "state/views/", "warehouse")
    assert [key for key in holders(people.home) if key.startswith(lasting)] == []
    assert NAME in people.cli("explain", DAYS[-2]).stdout
    people.erase()
    people.run(*DAYS[-2:], force=True)
    assert holders(people.home) == []


@pytest.mark.parametrize("first", ["true", "null"], ids=["from the start", "marked later"])
def test_sensitive_values_are_only_in_the_tables(tmp_path, monkeypatch, caplog, first):
    people, alerts = People(tmp_path), listen(monkeypatch)
    deliver_days(people, first)
    if first == "null":
        # A figure that is measured before its column is marked stays in the log.
        people.contract.write_text(people.base.replace("  top:", "  # top:"))
        people.run()
    people.contract.write_text(people.contract.read_text().replace("sensitive: null", "sensitive: true"))
    caplog.set_level(logging.DEBUG, "cityflow_dq")
    done = people.cli("run")
    assert done.exit_code == 1, done.output
    commands = [
        ["status", "--json"],
        ["explain", DAYS[-2]],
        ["explain", DAYS[-2], "--json"],
        ["report"],
    ]
    said = done.output + "".join(people.cli(*command).output for command in commands)
    assert "shaped" in said
    assert found_in(f"{said} {alerts} {caplog.text}", PLANTED + FIGURES) == []
    assert outside_the_tables(people, *PLANTED, *FIGURES) == []
    people.cli("review", "export", "--out", sheet := tmp_path / "sheet.csv")
    assert NAME in sheet.read_text()
