"""The jobs with which a person puts things right, and the links that lead to them."""

import re
from urllib.parse import parse_qs, urlparse

import dagster as dg
import pandas as pd
import pytest
import yaml

from cityflow_dq import build_definitions, contract_checks
from cityflow_dq.actions.next_steps import NextSteps
from cityflow_dq.orchestration.launch import run_partitions
from cityflow_dq.store.incidents import find_incidents
from cityflow_dq_tests.orchestration.orders import BLOCKED, CONTRACT, WARNED, day_range
from cityflow_dq_tests.orchestration.recorded import evaluations, failure_of, values
from cityflow_dq_tests.orchestration.test_lengths import write_contract
from cityflow_dq_tests.orchestration.test_neighbours import merged, run
from cityflow_dq_tests.orchestration.ticks import Ticks

pytestmark = pytest.mark.slow
DAY = "2024-03-01"


def launch(defs, instance, text, label, **typed):
    """Follow the link with this label, as the launchpad does, after typing into its form."""
    address = urlparse(re.search(rf"{label}\W+((http|/guess)[^\s)]+)", text)[1])
    form = yaml.safe_load(parse_qs(address.query)["config"][0])
    [op] = form["ops"].values()
    op["config"] |= typed
    job = defs.resolve_job_def(address.path.split("/")[2])
    return job.execute_in_process(form, instance, raise_on_error=False)


def latest(instance, check):
    return evaluations(instance, "clean_orders", check)[0]


def test_from_an_alert_to_a_withdrawal_a_waiting_build_and_a_release(shop, instance, alerts):
    shop.write_contract(last_day=DAY)
    shop.drop(1, WARNED)
    defs = shop.definitions(dagster_url="http://127.0.0.1:9/")
    build = defs.resolve_job_def("orders_daily_job")
    build.execute_in_process(instance=instance, tags=day_range(1, 1))
    assert "Withdraw it: http://127.0.0.1:9/guess/orders_rollback/" in alerts()[0]
    assert "amount_is_small on 2024-03-01" in latest(instance, "no_open_incidents").description
    assert "reason is empty" in failure_of(launch(defs, instance, alerts()[0], "Withdraw it"))

    assert launch(defs, instance, alerts()[0], "Acknowledge it", reason="known").success
    assert latest(instance, "no_open_incidents").passed
    assert launch(defs, instance, alerts()[0], "Withdraw it", reason="in cents", by="ann").success
    assert (shop.published("sales"), shop.day_states(instance, "sales")) == ([], ([], [1]))
    assert "By: ann" in alerts()[1]

    for resent in (BLOCKED, (1, 2), (3, 4)):
        shop.drop(1, resent)
        run_partitions(shop.dataset, None)  # the home remembers Dagster's address
    assert [each.split(":")[0] for each in alerts()] == [
        "WARN",
        "ROLLBACK",
        "WAITING",
        "WAITING",
    ]  # one is blocked
    assert "http://127.0.0.1:9/guess/orders_release/" in alerts()[3]
    waiting = Ticks(shop, instance, defs).status()["no_waiting_builds"]
    assert launch(
        defs, instance, values(waiting)["next"], "Release its newest build", reason="mended"
    ).success
    assert (shop.published("sales"), shop.day_states(instance, "sales")) == ([1], ([1], []))
    assert latest(instance, "no_waiting_builds").passed


@pytest.mark.parametrize("has_jobs", [True, False])
def test_a_watched_asset_links_only_to_jobs_that_exist(shop, instance, alerts, monkeypatch, has_jobs):
    monkeypatch.setenv("CITYFLOW_DAGSTER_URL", "http://127.0.0.1:9")
    small = {"id_is_small": {"expect": "id < 100", "warn_above": 0}}
    write_contract(shop.contract, store_rows=False, last_day=DAY, checks=small)
    orders = dg.asset(name="orders")(lambda: pd.DataFrame({"id": [500], "at": [DAY]}))
    if has_jobs:
        ours = build_definitions(shop.contract, home=shop.home, source=orders, key_prefix="eu")
    else:
        ours = dg.Definitions(asset_checks=[contract_checks(shop.contract, orders, home=shop.home)])
    defs = merged(ours, orders)
    assert run(defs, instance).success
    for offered in (alerts()[0], values(evaluations(instance, "orders", "id_is_small")[0])["next"]):
        assert ("/guess/" in offered, "cityflow-dq ack id_is_small" in offered) == (
            has_jobs,
            not has_jobs,
        )
    if has_jobs:
        assert {job.name for job in ours.jobs} == {"eu_ack", "eu_release"}
        assert launch(defs, instance, alerts()[0], "Acknowledge it", reason="known").success
        assert [each.status for each in find_incidents(shop.dataset.home.state(), {})] == ["acknowledged"]


def test_a_blocked_day_is_reviewed_from_its_check(shop, instance):
    shop.drop(1, BLOCKED)
    assert "review decide 2024-03-01 --check amount_is_positive" in failure_of(
        shop.materialize(instance, day_range(1, 1))
    )
    offered, defs = values(latest(instance, "min_pass_rate"))["next"], shop.definitions()
    assert launch(defs, instance, offered, "Review its quarantined rows", reason="refunds").success
    assert shop.published("clean_orders") == []
    rule = {"reason": "refunds", "where": "amount = -1", "dry_run": False}
    assert launch(defs, instance, offered, "Review its quarantined rows", **rule).success
    assert shop.day_states(instance, "sales") == ([1], [])
    assert list(defs.load_asset_value("clean_orders", partition_key=DAY)["amount"]) == [-1, 3]


@pytest.mark.parametrize(
    ("changes", "job", "key"),
    [
        ({"partition": "hour"}, "shop_eu_hourly_job", f"{DAY}-10:00"),
        ({"partition": "month"}, "shop_eu_monthly_job", DAY),
        ({"time_column": None}, "shop_eu_daily_job", ""),
    ],
)
def test_any_partition_is_withdrawn_and_released_under_a_prefix(shop, instance, changes, job, key):
    shop.write_contract(**changes)
    shop.drop(1, WARNED)
    defs, asset = shop.definitions(key_prefix=["shop", "eu"]), dg.AssetKey(["shop", "eu", "clean_orders"])
    defs.resolve_job_def(job).execute_in_process(instance=instance, partition_key=key or None)
    shop.source.rename(shop.source.with_name("gone"))  # a source that is down must not stop anyone
    for label, is_served in (("Withdraw it", False), ("Release its newest build", True)):
        (dataset := shop.dataset).home.state()
        offered = "\n".join(f"{step.label} {step.path}" for step in NextSteps(dataset).for_partition(key))
        assert launch(defs, instance, offered, label, reason="why").success
        assert any((shop.home / "data" / "clean_orders").rglob("*.parquet")) == is_served
        if key:
            [state] = instance.get_status_by_partition(
                asset, [key], defs.resolve_asset_graph().get(asset).partitions_def
            ).values()
            assert state.value == ("MATERIALIZED" if is_served else "FAILED")


def test_a_name_reaches_neither_dagster_nor_an_alert(shop, instance, alerts):
    shop.write_contract(columns=CONTRACT["columns"] | {"name": "text"}, min_pass_rate=0.9)
    rows = [(500, "Zelda Quist")] * 15 + [(-1, "Zelda Quist")] * 15 + [("Zelda", "Ann Lee")]
    rows += [(5, f"Person {n}") for n in range(60)]
    lines = [f"{n},{DAY} 10:00:00,1,{amount},{name}\n" for n, (amount, name) in enumerate(rows)]
    shop.drop(1).write_text("id,at,shop,amount,name\n" + "".join(lines))
    offered, defs = (
        "Review " + NextSteps(shop.dataset).review("amount_is_positive", DAY).path,
        shop.definitions(),
    )
    shop.materialize(instance, day_range(1, 1))
    assert not launch(defs, instance, offered, "Review", reason="r", where="name::INT = 1").success
    assert launch(defs, instance, offered, "Review", reason="r", dry_run=False).success
    events = [
        dg.serialize_value(event) for run in instance.get_runs() for event in instance.all_logs(run.run_id)
    ]
    assert alerts() and [text for text in (*events, *alerts()) if "Zelda" in text] == []
