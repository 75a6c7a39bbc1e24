"""A home in a bucket, used from machines that share nothing else. safety/ has its kills and races."""

import json
import re
import shutil
import time
from datetime import date, timedelta
from uuid import uuid4

import duckdb
import pyarrow as pa
import pytest
from dagster import DagsterInstance, DailyPartitionsDefinition, Definitions, asset, define_asset_job

from cityflow_dq import build_definitions
from cityflow_dq.store.home import Home
from cityflow_dq.store.records import Change, Pointer
from cityflow_dq.store.views import refresh_views
from cityflow_dq_tests import homes
from cityflow_dq_tests.connectors import servers
from cityflow_dq_tests.http_server import serve
from cityflow_dq_tests.safety.killing import SOAK_KILLS
from cityflow_dq_tests.sales import ONE, TWO, Sales, sales
from cityflow_dq_tests.trips import cli, statuses

pytestmark = pytest.mark.slow
ROWS = [*sales(ONE, 1, 2, "x"), *sales(TWO, 3), *sales("2009-01-01", 4)]
MOST_REQUESTS = 20


@pytest.fixture
def shop(tmp_path, to_bucket):
    made = Sales(tmp_path / "first machine")
    made.home = to_bucket(made.home)
    made.write(ROWS)
    return made


@pytest.fixture
def elsewhere(tmp_path, monkeypatch):
    """Runs a command on a machine that has never seen the home."""

    def run(*arguments):
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / uuid4().hex))
        done = cli(*arguments)
        assert done.exit_code == 0, done.output
        return done.stdout

    return run


def status_of(text):
    return [day["status"] for day in json.loads(text)["days"]]


def test_every_command_works_from_an_empty_disk_given_only_the_home(shop, elsewhere, tmp_path):
    shop.add_lookup("0,Cork")
    shop.run()
    file = shop.write([*ROWS, *sales(ONE, 1, 1, 1, 9)[3:]])
    shop.run()
    delivered = shutil.copy(file, tmp_path)
    shutil.rmtree(shop.root)
    home = ["--home", shop.home]

    assert status_of(elsewhere("status", "--json", *home)) == ["published", "published"]
    assert "unreadable_value" in elsewhere("explain", ONE, *home)
    elsewhere("rollback", ONE, "--reason", "a wrong row", *home)
    assert shop.amounts() == [1, 2, 3]
    elsewhere("release", ONE, "--reason", "it was right", *home)
    assert shop.amounts() == [1, 2, 3, 9]
    assert json.loads(elsewhere("sql", "SELECT count(*) AS n FROM stray_sales", "--json", *home)) == [
        {"n": 1}
    ]
    assert f"{shop.home}/health_report.html" in elsewhere("report", *home)
    elsewhere("review", "export", "--out", tmp_path / "rows.csv", *home)
    assert "unreadable_value" in (tmp_path / "rows.csv").read_text()
    assert "unreadable_value" in elsewhere("check", delivered, *home)
    elsewhere("lint", *home)
    assert json.loads(homes.read(shop.home, "settings.json"))["contract"] == str(shop.contract)


def test_a_project_needs_no_file_on_another_machine(shop, elsewhere):
    (shop.root / "towns.yaml").write_text("rows: towns\ncolumns: {shop: integer, town: text}\n")
    (shop.root / "towns.csv").write_text("shop,town\n0,Cork\n")
    shop.extend("lookups: {towns: {dataset: towns, key: shop}}")
    entries = (
        "sales: {contract: sales.yaml, source: source}, towns: {contract: towns.yaml, source: towns.csv}"
    )
    (project := shop.root / "cityflow.yaml").write_text(f"datasets: {{{entries}}}")
    elsewhere("run", "--project", project, "--home", shop.home)
    shutil.rmtree(shop.root)
    assert "towns" in elsewhere("status", "--home", shop.home)
    assert status_of(elsewhere("status", "--json", "--home", f"{shop.home}/sales")) == ["published"] * 2
    elsewhere("rollback", ONE, "--withdraw", "--reason", "a test", "--dataset", "sales", "--home", shop.home)
    elsewhere("report", "--home", shop.home)
    joined = "SELECT sum(amount) AS total FROM clean_sales JOIN clean_towns ON id = shop"
    assert json.loads(elsewhere("sql", joined, "--json", "--home", shop.home)) == [{"total": 3}]


def test_a_home_is_copied_to_a_folder_and_back(shop, tmp_path):
    shop.run()
    contents = shop.contents()
    shop.home = homes.copy(shop.home, tmp_path / "copy")
    assert statuses(shop.status()) == {"03": "published", "04": "published"}
    with duckdb.connect(shop.home / "warehouse.duckdb", read_only=True) as con:
        assert con.sql("SELECT count(*) FROM clean_sales JOIN days USING (day)").fetchall() == [(3,)]
    shop.home = homes.copy_to_bucket(shop.home)
    assert statuses(shop.run()) == {"03": "unchanged", "04": "unchanged"}
    assert shop.contents() == contents
    assert "warehouse.duckdb" not in homes.keys(shop.home)


def test_a_run_mends_a_deleted_file(shop):
    shop.run()
    homes.delete(shop.home, key := f"data/clean_sales/day={ONE}/data.parquet")
    assert statuses(shop.run()) == {"03": "published", "04": "unchanged"}
    assert key in homes.keys(shop.home)


def test_a_home_below_the_sources_prefix_is_not_read_as_data(shop):
    shop.source = homes.copy_to_bucket(shop.source)
    shop.home = f"{shop.source}/quality"
    shop.run()
    assert statuses(shop.run()) == {"03": "unchanged", "04": "unchanged"}


def test_one_machines_old_download_does_not_replace_what_another_published(shop, tmp_path, monkeypatch):
    def run_on(machine, *days):
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / machine))
        return statuses(shop.run(*days))

    with serve(monkeypatch) as server:
        shop.source = server.url + "/sales_{year}-{month}.csv"
        for machine, amount in (("first", 1), ("second", 2)):
            server.files["/sales_2025-03.csv"] = f"id,at,amount\n1,{ONE} 10:00:00,{amount}\n".encode()
            assert run_on(machine, ONE) == {"03": "published"}
        assert run_on("first") == run_on("third", ONE) == {"03": "unchanged"}
    assert shop.amounts() == [2]


@pytest.mark.filterwarnings("ignore:.*varying BackfillPolicies")
def test_an_assets_rows_outlast_the_worker_that_landed_them(shop):
    @asset(partitions_def=DailyPartitionsDefinition(ONE))
    def upstream(context):
        return pa.Table.from_pylist(sales(context.partition_key, 1, 2))

    shop.extend("checks: {small: {expect: amount < 9, quarantine: true}}")
    ours = build_definitions(shop.contract, home=shop.home, source=upstream)
    defs = Definitions.merge(ours, Definitions(assets=[upstream], jobs=[define_asset_job("all")]))
    with DagsterInstance.ephemeral() as instance:
        assert defs.resolve_job_def("all").execute_in_process(instance=instance, partition_key=ONE).success
    shutil.rmtree(Home(shop.home).local)
    assert f"landing/day={ONE}/rows.parquet" in homes.keys(shop.home)
    shop.extend("checks: {small: {expect: amount < 2, quarantine: true}}")
    shop.source = None
    assert statuses(shop.run(force=True)) == {"03": "published"}
    assert shop.amounts() == [1]


@pytest.mark.skipif(not SOAK_KILLS, reason="it is long, so only `make soak` runs it")
def test_the_demo_runs(shop, elsewhere):
    days = json.loads(elsewhere("demo", "--home", shop.home, "--json"))["days"]
    assert status_of(elsewhere("status", "--home", shop.home, "--json")) == [day["status"] for day in days]


def test_no_password_is_stored(shop):
    secret = "opensesame"
    shop.extend(
        f"source: {{place: 'postgresql://ann:{secret}@127.0.0.1/shop?table=sales'}}\n"
        f"alerts: [{{url: 'json://127.0.0.1/{secret}'}}, {{url: '${{CHAT}}'}}]"
    )
    shop.run()
    refused = shop.cli("run", "--publish-to", f"postgresql://ann:{secret}@127.0.0.1/shop")
    assert (refused.exit_code, "holds a secret" in refused.stderr) == (2, True)
    assert [key for key in homes.keys(shop.home) if secret.encode() in homes.read(shop.home, key)] == []
    assert b"${CHAT}" in homes.read(shop.home, "state/contract.yaml")


def test_a_server_that_ignores_conditional_writes_is_refused(shop, s3):
    # The signature covers the condition, so the relay drops both, for a bucket that needs no keys.
    s3.rewrite = lambda data: re.sub(rb"(?im)^(if-none-match|authorization):.*\n", b"", data)
    shop.home = shop.home.replace(servers.BUCKET, servers.OPEN_BUCKET)
    done = shop.cli("run")
    assert (done.exit_code, "ignores conditional writes" in done.stderr) == (2, True), done.output
    assert Home(shop.home).store.keys("") == [".work/probe"]


def test_a_lease_lasts_while_its_holder_lives_and_no_longer(shop, monkeypatch):
    monkeypatch.setattr("cityflow_dq.store.bucket._LEASE_SECONDS", 3)
    monkeypatch.setattr("cityflow_dq.store.bucket._HEARTBEAT_SECONDS", 0.2)
    ours, theirs = Home(shop.home).store, Home(shop.home).store
    for key in (".work/locks/abandoned/000000000001", ".work/workers/killed"):
        homes.write(shop.home, key, b"alive")
    with theirs.lock("held"), theirs.announcing("busy"):
        with ours.lock("abandoned", timeout=60):
            time.sleep(1)
        assert ours.announced() == {"busy"}
        with pytest.raises(TimeoutError), ours.lock("held", timeout=0):
            pass
    with ours.lock("held", timeout=0):
        assert ours.announced() == set()


def test_status_on_ten_years_of_days_makes_few_requests(shop, s3, tmp_path):
    shop.add_lookup("0,Cork")
    shop.home = tmp_path / "home"
    shop.run()
    home = Home(shop.home)
    build = home.state().partitions[ONE].current
    change = Change(at=build.checked_at, reports=home.read(Change, f"log/{build.entry:08}.json").reports)
    for day in (str(date.fromisoformat(ONE) - timedelta(n)) for n in range(1, 3652)):
        change.builds.append(build.model_copy(update={"partition": day}))
        change.pointers[day] = Pointer.to(build)
    entry = home.commit(lambda _: change).entry
    homes.write(shop.home, "state/files.json", json.dumps({"entry": entry}).encode())
    refresh_views(home)
    shop.home = homes.copy_to_bucket(shop.home)
    shutil.rmtree(shop.root)

    s3.sent.clear()
    days = status_of(cli("status", "--json", "--home", shop.home).stdout)
    requests = re.findall(rb"(?:GET|HEAD|PUT|POST|DELETE) /\S*", s3.sent)
    assert (len(days), len(requests) <= MOST_REQUESTS) == (3653, True), requests
