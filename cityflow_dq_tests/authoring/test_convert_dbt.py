"""Contracts converted from a dbt manifest count what `dbt test` counts.

dbt_shop/recorded.json holds a real run's manifest and results. To renew it, run the slow test with
CITYFLOW_TEST_RECORD=1.
"""

import json
import os
import shutil
import subprocess
from pathlib import Path

import duckdb
import pytest
import yaml

from cityflow_dq import load_contract
from cityflow_dq.api import check
from cityflow_dq.pipeline.project import open_project
from cityflow_dq_tests.trips import cli

SHOP = Path(__file__).parent / "dbt_shop"
RECORDED = SHOP / "recorded.json"
DBT = os.environ.get("CITYFLOW_TEST_DBT") or shutil.which("dbt")
UNKNOWN = "dbt_utils_is_even_orders_id"
SEEDS = {name: SHOP / "seeds" / f"raw_{name}.csv" for name in ("customers", "orders")}


def converted(project, manifest=None):
    if manifest:
        (project / "target").mkdir(exist_ok=True)
        (project / "target/manifest.json").write_text(json.dumps(manifest))
    result = cli("convert", project / "target/manifest.json", "--out", project / "out", "--json")
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)["left_out"]


def our_results(out, files):
    """Each converted test's status and count, in dbt's words."""
    found = {}
    files = files | {"raw_orders": files["orders"], "landing_raw_customers": files["customers"]}
    for name, ids in (("paid_v1", "10 11 17"), ("paid_v2", "10 17")):
        files[name] = out / f"{name}.csv"
        files[name].write_text("\n".join(["id", *ids.split()]))
    for name, file in files.items():
        contract = load_contract(out / f"{name}.yaml")
        report = check(file, contract, lookups={each: files[each] for each in contract.lookups})
        for result in map(report.result, contract.checks):
            # dbt reports no failures for a test that is within its limits.
            count = 0 if result.status == "pass" else result.failing_rows
            found[result.name.removeprefix("dq_")] = [result.status, count]
    return found


@pytest.fixture(scope="module")
def recorded():
    return json.loads(RECORDED.read_text())


@pytest.fixture(scope="module")
def shop(tmp_path_factory, recorded):
    project = tmp_path_factory.mktemp("shop")
    shutil.copytree(SHOP / "seeds", project / "seeds")
    return project / "out", converted(project, recorded["manifest"])


@pytest.mark.parametrize("form", ["csv", pytest.param("parquet", marks=pytest.mark.slow)])
def test_counts_and_statuses_equal_those_of_dbt(shop, recorded, tmp_path, form):
    files = SEEDS if form == "csv" else {name: tmp_path / f"{name}.parquet" for name in SEEDS}
    for name in files if form == "parquet" else ():
        duckdb.read_csv(SEEDS[name]).write_parquet(str(files[name]))
    expected = {name: result for name, result in recorded["results"].items() if name != UNKNOWN}
    assert our_results(shop[0], files) == expected


def test_what_is_left_out_is_listed(shop):
    listed = "\n".join(shop[1])
    assert f"{UNKNOWN}: is_even is not a test that we know" in listed
    assert "unique_customers_email: it is disabled" in listed
    assert "orders: dbt gives no type for" in listed and "amount (number)" in listed
    assert "need each other" in listed


def test_no_check_has_the_name_of_a_dbt_test_which_dagster_would_refuse(shop, recorded):
    assert not load_contract(shop[0] / "orders.yaml").checks.keys() & recorded["results"].keys()


@pytest.mark.parametrize(
    ("adapter", "place"),
    [
        ("duckdb", "duckdb://../db/shop.duckdb?table=main.%22Paid%20Now%22"),
        ("postgres", "postgresql:///shop?table=main.%22Paid%20Now%22"),
        ("snowflake", None),
    ],
)
def test_a_source_is_the_relation_in_the_manifest(tmp_path, recorded, adapter, place):
    manifest = recorded["manifest"]
    nodes = {key: node for key, node in manifest["nodes"].items() if key.startswith("model.shop.paid")}
    metadata = manifest["metadata"] | {"adapter_type": adapter}
    (tmp_path / "profiles.yml").write_text("shop: {outputs: {local: {type: duckdb, path: db/shop.duckdb}}}")
    left_out = converted(tmp_path, {"metadata": metadata, "nodes": nodes})
    assert yaml.safe_load((tmp_path / "out/paid_v2.yaml").read_text()).get("source", {}).get("place") == place
    assert any('its relation, "shop"."main"."Paid Now"' in line for line in left_out) == (place is None)


def test_the_project_opens_although_its_tables_refer_to_each_other(shop, tmp_path):
    project = open_project(shop[0] / "cityflow.yaml", tmp_path)
    assert list(project.datasets["customers"].upstream) == ["orders"]
    assert Path(project.datasets["raw_orders"].source).samefile(shop[0].parent / "seeds/raw_orders.csv")
    assert cli("lint", "--project", project.file).exit_code == 0


@pytest.mark.slow
def test_the_catalog_gives_types_and_undocumented_columns(tmp_path, recorded):
    columns = {
        "AMOUNT": {"name": "AMOUNT", "type": "NUMBER(12,2)"},
        "TAGS": {"name": "TAGS", "type": "VARCHAR[]"},
    }
    (tmp_path / "target").mkdir()
    (tmp_path / "target/catalog.json").write_text(
        json.dumps({"nodes": {"model.shop.orders": {"columns": columns}}})
    )
    converted(tmp_path, recorded["manifest"])
    written = yaml.safe_load((tmp_path / "out/orders.yaml").read_text())["columns"]
    assert (written["AMOUNT"], written["TAGS"]["type"], "amount" in written) == (
        "decimal(12,2)",
        "text_list",
        False,
    )


def trimmed(manifest):
    """Keep what the conversion reads, which has no path of a machine."""
    keys = [
        "name",
        "source_name",
        "resource_type",
        "description",
        "original_file_path",
        "columns",
        "config",
        "depends_on",
    ]
    keys += ["test_metadata", "attached_node", "raw_code", "data_type", "nodes"]
    keys += ["version", "latest_version", "database", "schema", "alias", "identifier", "relation_name"]
    keys += ["severity", "where", "warn_if", "error_if", "fail_calc"]

    def kept(node):
        node = {key: node[key] for key in keys if node.get(key) or key == "config"}
        node["config"] = {key: value for key, value in node["config"].items() if key in keys and value}
        columns = node.get("columns", {}).items()
        return node | {
            "columns": {
                name: {k: v for k, v in each.items() if v and k in ("name", "data_type")}
                for name, each in columns
            }
        }

    return {
        "metadata": {key: manifest["metadata"][key] for key in ("dbt_schema_version", "adapter_type")},
        "nodes": {key: kept(node) for key, node in manifest["nodes"].items()},
        "sources": {key: kept(node) for key, node in manifest["sources"].items()},
        "disabled": {key: [{"name": each[0]["name"]}] for key, each in manifest["disabled"].items()},
    }


@pytest.mark.slow
@pytest.mark.skipif(not DBT, reason="dbt is not on PATH, and CITYFLOW_TEST_DBT does not name it")
def test_against_real_dbt(tmp_path):
    project = Path(shutil.copytree(SHOP, tmp_path / "shop"))
    quiet = os.environ | {"DBT_SEND_ANONYMOUS_USAGE_STATS": "false", "DO_NOT_TRACK": "1", "PYTHONPATH": ""}

    def dbt(*words):
        return subprocess.run([DBT, *words], cwd=project, env=quiet, capture_output=True, text=True)

    shutil.copytree(project / "utils", project / "dbt_packages/dbt_utils")  # what `dbt deps` would do
    built = dbt("build", "--exclude-resource-type", "test")
    assert built.returncode == 0, built.stdout
    assert dbt("test").returncode == 1
    manifest, run = (
        json.loads((project / f"target/{name}.json").read_text()) for name in ("manifest", "run_results")
    )
    results = {
        manifest["nodes"][each["unique_id"]]["name"]: [each["status"], each["failures"]]
        for each in run["results"]
    }
    if os.environ.get("CITYFLOW_TEST_RECORD"):
        RECORDED.write_text(json.dumps({"results": results, "manifest": trimmed(manifest)}) + "\n")
    converted(project)
    assert our_results(project / "out", SEEDS) == {
        name: each for name, each in results.items() if name != UNKNOWN
    }
    assert results == json.loads(RECORDED.read_text())["results"]
