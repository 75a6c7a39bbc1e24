"""Several datasets in one project, one looking up another."""

import json

import pytest

from cityflow_dq.actions.review.apply import store
from cityflow_dq.actions.review.propose import propose_file
from cityflow_dq.actions.review.sheet import exported_lines
from cityflow_dq.errors import ContractError
from cityflow_dq.pipeline.project import open_project, overridden
from cityflow_dq.pipeline.retention import expire
from cityflow_dq.pipeline.run import Run
from cityflow_dq.pipeline.status import dataset_status
from cityflow_dq.sql import connect
from cityflow_dq.store.workspace import Workspace
from cityflow_dq_tests.sales import ONE, THREE, TWO
from cityflow_dq_tests.trips import cli, write_csv

PROJECT = """datasets:
  orders: {contract: orders.yaml, source: orders}
  rates: {contract: rates.yaml, source: "${RATES_FOLDER}"}
"""
RATES = """time_column: date
columns: {code: text, date: date, rate: number}
derived: {inverse: 1 / rate}
checks: {positive: {expect: rate > 0}}
"""
ORDERS = """time_column: date
columns: {date: date, code: text, amount: number}
lookups: {rates: {dataset: rates, key: [code]}}
checks: {has_rate: {kind: foreign_key, column: code, lookup: rates, quarantine: true}}
summaries:
  by_rate: {join: {rates: code}, group_by: {inverse: rates.inverse}, measures: {n: {function: count}}}
"""


class Team:
    def __init__(self, root):
        self.root, self.file, self.home = root, root / "cityflow.yaml", root / "homes"
        for name, text in (("cityflow", PROJECT), ("rates", RATES), ("orders", ORDERS)):
            (root / f"{name}.yaml").write_text(text)
        for when, code in ((ONE, "a"), (TWO, "b")):
            self.rate(when, code, 2)
            self.order(when, code)

    def rate(self, when, code, rate):
        write_csv(self.root / f"rates/rates_{when}.csv", [{"code": code, "date": when, "rate": rate}])

    def order(self, when, code):
        write_csv(self.root / f"orders/orders_{when}.csv", [{"date": when, "code": code, "amount": 1}])

    def run(self, *names):
        for name in names or ("rates", "orders"):
            with Run(open_project(self.file, self.home).dataset(name)) as run, connect() as con:
                list(run.execute(con, run.plan(con)))
                run.finish()

    def orders(self):
        plans = dataset_status(open_project(self.file, self.home).dataset("orders")).plans
        return [(plan.status, *plan.messages) for plan in plans]

    def cli(self, *arguments):
        return cli(*arguments, "--project", self.file, "--home", self.home)


@pytest.fixture
def team(tmp_path, monkeypatch):
    monkeypatch.setenv("RATES_FOLDER", str(tmp_path / "rates"))
    return Team(tmp_path)


@pytest.mark.slow
def test_a_project_runs_in_order_and_is_queried_as_one(team):
    done = team.cli("run", "--json")
    assert done.exit_code == 0, done.output
    found = json.loads(done.stdout)["datasets"]
    assert [(name, len(each["days"])) for name, each in found.items()] == [("rates", 2), ("orders", 2)]
    assert list(json.loads(team.cli("status", "--json").stdout)["datasets"]) == ["rates", "orders"]

    def answer(query, *options):
        return [tuple(row.values()) for row in json.loads(team.cli("sql", query, "--json", *options).stdout)]

    assert answer("SELECT sum(amount * rate) FROM clean_orders JOIN rates.clean_rates USING (code)") == [(4,)]
    assert answer("SELECT dataset, count(*) FROM days GROUP BY 1 ORDER BY 1") == [("orders", 2), ("rates", 2)]
    assert answer("SELECT DISTINCT inverse FROM by_rate", "--dataset", "orders") == [(0.5,)]
    assert "Give --dataset: rates, orders" in team.cli("explain", ONE).stderr
    # The homes remember their project, and the name of a secret but not its value.
    assert cli("status", "--home", team.home / "orders").stdout.count("published") >= 2
    assert cli("explain", ONE, "--home", team.home, "--dataset", "orders").exit_code == 0
    assert "${RATES_FOLDER}" in (team.home / "rates/settings.json").read_text()


@pytest.mark.slow
def test_a_day_whose_lookup_rows_have_expired_keeps_its_build_and_gets_no_other(team):
    (team.root / "rates.yaml").write_text(f"{RATES}retain_days: 30")
    team.run()
    rates = open_project(team.file, team.home).dataset("rates")
    with Workspace(rates.home) as workspace:
        assert expire(rates, workspace)
    team.run()
    assert team.orders() == [("published",)] * 2
    team.order(ONE, "b")
    team.run()
    assert team.orders()[0][0] == "stale"
    assert "expired" in team.cli("run", ONE, "--dataset", "orders").output
    orders = open_project(team.file, team.home).dataset("orders").home.state().partitions
    assert [(len(each.builds), each.current.rows_passed) for each in orders.values()] == [(1, 1)] * 2


@pytest.mark.slow
def test_a_day_depends_only_on_the_lookup_rows_that_it_uses(team):
    team.run()
    team.rate(THREE, "c", 4)
    team.run("rates")
    assert team.orders() == [("published",), ("published",)]
    team.run("orders")
    team.rate(TWO, "b", 8)
    team.run("rates")
    assert team.orders() == [("published",), ("stale", "a lookup changed")]


@pytest.mark.slow
def test_sql_that_reads_a_lookup_depends_on_all_of_it(team):
    (team.root / "orders.yaml").write_text(f"{ORDERS}derived: {{best: (SELECT max(rate) FROM rates)}}")
    team.run()
    team.rate(THREE, "c", 4)
    team.run("rates")
    assert team.orders() == [("stale", "a lookup changed")] * 2


@pytest.mark.slow
def test_a_blocked_upstream_day_holds_back_what_needs_it_and_so_on_in_turn(team):
    team.rate(TWO, "b", -1)
    team.order(THREE, "b")
    done = team.cli("run")
    why = f"held back, since {TWO} of rates is blocked by positive"
    assert (done.exit_code, why in done.stderr) == (1, True)
    assert [(each[0], each[-1]) for each in team.orders()] == [("published",) * 2, *[("missing", why)] * 2]

    team.file.write_text(f"{PROJECT}  refunds: {{contract: refunds.yaml, source: orders}}\n")
    (team.root / "refunds.yaml").write_text(ORDERS.split("summaries")[0].replace("rates", "orders"))
    team.run("refunds")
    plans = dataset_status(open_project(team.file, team.home).dataset("refunds")).plans
    assert [plan.status for plan in plans[:2]] == ["published", "missing"]
    assert plans[1].unavailable.message == why

    team.rate(TWO, "b", 1)
    team.run()
    assert team.orders() == [("published",)] * 3


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("rates", RATES + "lookups: {o: {dataset: orders, key: code}}", "cycle: orders -> rates -> orders"),
        ("rates", RATES + "lookups: {o: {dataset: orders, columns: {code: text}}}", "cycle: "),
        ("orders", ORDERS.replace("dataset: rates", "dataset: rate"), "no dataset 'rate'"),
        (
            "cityflow",
            PROJECT.replace("source: orders", "sorce: orders"),
            r"cityflow.yaml:2: .*unknown key 'sorce'",
        ),
        ("cityflow", PROJECT.replace("  orders:", "  dagster:"), "that name is taken"),
    ],
)
def test_a_wrong_project_is_named(team, name, text, message):
    (team.root / f"{name}.yaml").write_text(text)
    with pytest.raises(ContractError, match=message):
        open_project(team.file, team.home)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("column", "value", "status"), [("amount", "7", "published"), ("code", "a", "stale")]
)
def test_a_reviewed_day_depends_on_all_of_a_lookup_only_if_a_key_was_corrected(team, column, value, status):
    (team.root / "orders.yaml").write_text(f"{ORDERS}min_pass_rate: 0")
    team.order(TWO, "z")
    team.run()
    orders = open_project(team.file, team.home).dataset("orders")
    header, cells = exported_lines(orders, None, None, with_decided=False)
    line = dict(zip(header, cells, strict=True)) | {"decision": "correct", column: value}
    store(orders, propose_file(orders, write_csv(team.root / "rows.csv", [line])), "ann", "a slip")
    team.rate(THREE, "c", 4)
    team.run()
    team.rate(THREE, "c", 8)
    team.run("rates")
    assert [each[0] for each in team.orders()] == ["published", status]


def test_a_destination_is_remembered_unless_the_file_declares_it(team):
    def destination_after_a_run(dataset):
        with Run(dataset) as run, connect() as con:
            run.plan(con)
        team.file.write_text(PROJECT)
        return open_project(team.file, team.home).dataset("rates").publish_to

    url = f"delta://{team.root / 'lake'}"
    team.file.write_text(PROJECT.replace("rates.yaml", f"rates.yaml, publish_to: '{url}'"))
    assert destination_after_a_run(open_project(team.file, team.home).dataset("rates")) is None
    given = overridden(open_project(team.file, team.home).dataset("rates"), None, None, {}, url)
    assert destination_after_a_run(given) == url


@pytest.mark.slow
def test_a_lookup_has_a_held_upstream_days_key_under_its_new_name(team):
    team.run("rates")
    team.rate(ONE, "a", 200)
    team.run("rates")
    assert team.cli("rollback", ONE, "--dataset", "rates", "--reason", "sent in cents").exit_code == 0
    (team.root / "rates.yaml").write_text(RATES.replace("code: text", "iso: {type: text, aliases: code}"))
    (team.root / "orders.yaml").write_text(ORDERS.replace("key: [code]", "key: [iso]"))
    team.run()
    found = team.cli("sql", "SELECT inverse FROM by_rate", "--dataset", "orders", "--json")
    assert json.loads(found.stdout) == [{"inverse": 0.5}] * 2
