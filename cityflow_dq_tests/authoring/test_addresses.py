"""`init` and `check` on a source's address, and `init` on a whole database."""

import json
from datetime import date
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

import pytest

from cityflow_dq import check, load_contract
from cityflow_dq_tests.connectors.conftest import postgres, unique  # noqa: F401
from cityflow_dq_tests.connectors.servers import PASSWORD
from cityflow_dq_tests.connectors.test_databases import DuckDB, database  # noqa: F401
from cityflow_dq_tests.trips import cli

SHOP = [
    "CREATE TABLE customers (id int PRIMARY KEY, email text NOT NULL UNIQUE, boss int REFERENCES customers (id))",
    """CREATE TABLE orders (id bigint PRIMARY KEY, placed_at timestamp NOT NULL, amount decimal(9,2),
        source_file text, customer_id int REFERENCES customers (id))""",
    'CREATE TABLE "System" (note text)',
    "INSERT INTO customers VALUES (1, 'zelda@example.org', NULL), (2, '', NULL), (3, ' ', NULL)",
    """INSERT INTO orders SELECT n, TIMESTAMP '2025-03-01' + n * INTERVAL '1 hour', n, 'a', 1 + n % 3
        FROM generate_series(0, 47) AS numbers(n)""",
]


def run(*words, exit_code=0):
    result = cli(*words, "--json")
    assert result.exit_code == exit_code, result.output
    return json.loads(result.stdout)


@pytest.mark.slow
def test_a_schema_gives_a_project_that_runs(database, tmp_path, monkeypatch):  # noqa: F811
    database.run(*SHOP)
    out = tmp_path / "contracts"
    said = run("init", f"{database.address}?schema={database.schema}", "--out", out)
    texts = {file.name: file.read_text() for file in out.iterdir()}
    assert texts.keys() == {"cityflow.yaml", "customers.yaml", "orders.yaml", "system_2.yaml"}
    assert not [secret for secret in (PASSWORD, "zelda") if secret in f"{texts}{said}"]

    orders, customers = load_contract(out / "orders.yaml"), load_contract(out / "customers.yaml")
    assert (orders.time_column, orders.columns["amount"].type) == ("placed_at", "decimal(9,2)")
    assert (orders.checks["id_is_the_key"].scope, orders.lookups["customers"].key) == ("dataset", ["id"])
    assert (customers.columns["email"].sensitive, customers.columns["email"].nullable) == (True, False)
    assert {"email_is_unique", "boss_in_customers"} <= customers.checks.keys()

    monkeypatch.setenv("PGPASSWORD", PASSWORD)
    home = ["--project", out / "cityflow.yaml", "--home", tmp_path / "home"]
    run("run", *home)
    assert run("sql", "SELECT count(*) AS n FROM orders.clean_orders", *home) == [{"n": 48}]
    assert run("sql", "SELECT count(*) AS n FROM customers.clean_customers", *home) == [{"n": 3}]


@pytest.mark.slow
def test_one_table_is_drafted_and_checked_with_its_foreign_key(database, tmp_path, monkeypatch):  # noqa: F811
    database.run(
        *SHOP, "CREATE TABLE copied AS SELECT * FROM orders", "UPDATE copied SET customer_id = 9 WHERE id < 2"
    )
    monkeypatch.setenv("PGPASSWORD", PASSWORD)
    address, draft = f"{database.address}?table={database.schema}", tmp_path / "in/draft.yaml"
    run("init", f"{address}.orders", "--out", draft)
    report = run("check", f"{address}.orders", "--contract", draft)
    assert (report["total_rows"], {each["status"] for each in report["results"]} & {"warn", "fail"}) == (
        48,
        set(),
    )
    (orphans,) = check(f"{address}.copied", draft).with_status("fail")
    assert (orphans.name.startswith("customer_id_in"), orphans.failing_rows) == (True, 2)


def test_a_part_of_a_table_does_not_prove_a_key(tmp_path):
    shop = DuckDB(tmp_path)
    shop.run("CREATE TABLE a AS SELECT range AS id FROM range(30000)", "CREATE TABLE b AS FROM a LIMIT 50")
    assert "has 2 tables. Give --out FOLDER" in cli("init", shop.address).stderr
    run("init", shop.address, "--out", tmp_path)
    limits = [load_contract(tmp_path / f"{name}.yaml").checks["id_is_the_key"].thresholds for name in "ab"]
    assert limits == [(0, None), (None, 0)]


def test_a_file_on_the_web_is_drafted_and_checked_and_not_kept(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("CITYFLOW_OFFLINE")
    (tmp_path / "sales.csv").write_text(f"on,n\n{date(2025, 3, 1)},1\n")
    with ThreadingHTTPServer(
        ("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)
    ) as server:
        Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        address = f"http://127.0.0.1:{server.server_port}/sales.csv"
        run("init", address, "--out", "draft.yaml")
        assert run("check", address, "--contract", "draft.yaml")["total_rows"] == 1
        server.shutdown()
    assert (load_contract("draft.yaml").name, len(list(tmp_path.iterdir()))) == ("sales", 2)
