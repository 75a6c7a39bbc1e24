"""Partitions of each length, and a source that is an asset with partitions of its own."""

import dagster as dg
import pandas as pd
import pytest
import yaml

from cityflow_dq import UsageError, build_definitions
from cityflow_dq.pipeline.dataset import open_dataset
from cityflow_dq.pipeline.status import dataset_status
from cityflow_dq_tests.orchestration.recorded import failure_of, materializations
from cityflow_dq_tests.orchestration.test_neighbours import merged, run
from cityflow_dq_tests.orchestration.ticks import Ticks

NEW_YORK = "America/New_York"
HOURS = pd.date_range("2024-03-01", "2024-04-02", freq="h", tz="UTC")
EVENTS = pd.DataFrame({"id": range(len(HOURS)), "at": HOURS})


def write_contract(path, **keys):
    columns = {"id": "integer", "at": "timestamp"}
    path.write_text(yaml.safe_dump({"name": "orders", "time_column": "at", "columns": columns} | keys))
    return path


def statuses(home):
    return {plan.partition: plan.status for plan in dataset_status(open_dataset(home)).plans if plan.stored}


def events_in(window):
    return EVENTS[(EVENTS["at"] >= window.start) & (EVENTS["at"] < window.end)]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("keys", "partitions", "key", "ours", "rows"),
    [
        (
            {"partition": "hour"},
            dg.HourlyPartitionsDefinition("2024030100", fmt="%Y%m%d%H"),
            "2024030205",
            "2024-03-02-05:00",
            1,
        ),
        (
            {"partition": "hour", "timezone": NEW_YORK},
            dg.HourlyPartitionsDefinition("2024-03-01-00:00"),
            "2024-03-02-05:00",
            "2024-03-02-00:00",
            1,
        ),
        ({}, dg.DailyPartitionsDefinition("2024-03-01", timezone=NEW_YORK), "2024-03-10", "2024-03-10", 23),
        ({"partition": "week"}, dg.WeeklyPartitionsDefinition("2024-03-01"), "2024-03-03", "2024-03-03", 168),
        (
            {"partition": "month"},
            dg.MonthlyPartitionsDefinition("2024-03", fmt="%Y-%m"),
            "2024-03",
            "2024-03-01",
            744,
        ),
    ],
)
def test_downstream_gets_the_rows_of_the_users_partition(shop, instance, keys, partitions, key, ours, rows):
    seen = []

    @dg.asset(partitions_def=partitions)
    def orders(context) -> pd.DataFrame:
        return events_in(context.partition_time_window)

    @dg.asset(partitions_def=partitions)
    def mart(clean_orders: pd.DataFrame) -> None:
        seen.append(len(clean_orders))

    defs = build_definitions(write_contract(shop.contract, **keys), home=shop.home, source=orders)
    defs = merged(defs, orders, mart)
    assert run(defs, instance, {"dagster/partition": key}).success
    assert seen == [rows]
    assert [each.partition for each in materializations(instance, "clean_orders")] == [key]
    assert statuses(shop.home) == {ours: "published"}  # so the command line has the same zone and weeks
    noun = keys.get("partition", "day")
    assert f"Every available {noun} is up to date" in Ticks(shop, instance, defs).sensor().skip_message


@pytest.mark.parametrize(
    ("keys", "partitions", "message"),
    [
        ({}, dg.StaticPartitionsDefinition(["eu"]), "must be hourly, daily, weekly or monthly"),
        ({}, dg.DailyPartitionsDefinition("2024-03-01", hour_offset=6), "with no offset"),
        ({}, dg.MonthlyPartitionsDefinition("2024-03-01"), "is by month, and the contract orders by day"),
        (
            {"partition": "week", "week_start": "monday"},
            dg.WeeklyPartitionsDefinition("2024-03-01"),
            "start on Sunday",
        ),
    ],
)
def test_other_partitions_are_refused(shop, keys, partitions, message):
    write_contract(shop.contract, **keys)
    with pytest.raises(UsageError, match=message):
        shop.definitions(partitions_def=partitions)


@pytest.mark.slow
@pytest.mark.parametrize("by_region", [False, True])
def test_a_day_waits_for_all_of_its_upstream_partitions_of_which_one_may_be_empty(shop, instance, by_region):
    partitions = dg.TimeWindowPartitionsDefinition(
        start="2024-03-01-00", fmt="%Y-%m-%d-%H", cron_schedule="0 */12 * * *"
    )
    full, empty = "2024-03-02-00", "2024-03-02-12"
    if by_region:
        regions = dg.StaticPartitionsDefinition(["eu", "us"])
        days = dg.DailyPartitionsDefinition("2024-03-01")
        partitions = dg.MultiPartitionsDefinition({"date": days, "region": regions})
        full, empty = "2024-03-02|eu", "2024-03-02|us"

    @dg.asset(partitions_def=partitions)
    def orders(context) -> pd.DataFrame:
        return EVENTS[24:36] if context.partition_key == full else pd.DataFrame()

    defs = merged(build_definitions(write_contract(shop.contract), home=shop.home, source=orders), orders)
    ticks = Ticks(shop, instance, defs)
    dg.materialize([orders], instance=instance, partition_key=full)
    result = ticks.repository.get_job("orders_daily_job").execute_in_process(
        instance=instance, partition_key="2024-03-02", raise_on_error=False
    )
    assert failure_of(result).startswith(f"orders {empty} could not be loaded: not materialised yet")
    assert not ticks.sensor().run_requests
    assert not list(shop.home.glob("*/**/*.parquet"))
    dg.materialize([orders], instance=instance, partition_key=empty)
    ticks.launch(ticks.sensor())
    assert statuses(shop.home) == {"2024-03-02": "published"}
    [clean] = materializations(instance, "clean_orders")
    assert clean.metadata["dagster/row_count"].value == 12


@pytest.mark.slow
def test_a_project_of_mixed_lengths_has_one_job_and_a_schedule_for_each(shop, instance, tmp_path):
    EVENTS[:2].to_parquet(tmp_path / "events.parquet")
    datasets = {}
    for length in ("hour", "month"):
        write_contract(tmp_path / f"{length}.yaml", partition=length)
        datasets[length] = {"contract": f"{length}.yaml", "source": "events.parquet"}
    (file := tmp_path / "cityflow.yaml").write_text(yaml.safe_dump({"datasets": datasets}))
    defs = build_definitions(project=file, home=shop.home)
    assert {each.name: each.cron_schedule for each in defs.schedules} == {
        "hour_hourly_schedule": "5 * * * *",
        "month_daily_schedule": "0 6 * * *",
    }
    assert defs.resolve_job_def("project_job").execute_in_process(instance=instance).success
    assert {
        name: [each.partition for each in materializations(instance, [name, "clean_orders"])]
        for name in datasets
    } == {
        "hour": ["2024-03-01-00:00", "2024-03-01-01:00"],
        "month": ["2024-03-01"],
    }
