"""What a contract turns into, before anything runs."""

import warnings
from datetime import date, timedelta

import pytest
from dagster import AssetKey, Definitions, MonthlyPartitionsDefinition

from cityflow_dq import UsageError, build_definitions
from cityflow_dq.monitor.freshness import freshness
from cityflow_dq.orchestration.launch import run_partitions
from cityflow_dq.orchestration.metadata import escape, markdown_table
from cityflow_dq.store.ledgers import read_memory
from cityflow_dq_tests.orchestration.orders import GOOD, march

# A check's history follows its name, so a change here orphans what users have recorded.
CHECKS = {
    "raw_trips": """schema unknown_columns has_rows rows_kept file_reconciles unreadable_value null_required_fields
        trip_distance_out_of_range fare_amount_out_of_range passenger_count_out_of_range pickup_after_dropoff
        known_payment_type known_rate_code known_vendor negative_fares total_covers_fare no_duplicate_rows
        pickup_zone_in_lookup dropoff_zone_in_lookup pickups_in_file_month no_missing_days volume volume_by_vendor
        null_required_fields_share trip_distance_out_of_range_share fare_amount_out_of_range_share
        passenger_count_out_of_range_share pickup_after_dropoff_share unreadable_value_share
        read_as_intended trip_over_24_hours columns_as_usual""",
    "clean_trips": "min_pass_rate rows_reconcile freshness no_stale_days no_open_incidents no_waiting_builds",
    "quarantine_trips": "quarantine_has_reasons",
    "daily_borough_summary": "summary_measures daily_borough_summary_reconciles daily_borough_summary_key_is_unique",
    "taxi_zone_lookup": "zones_is_readable zones_key_is_unique",
}


def test_the_yellow_graph_keeps_its_names_and_loads_without_a_trace(tmp_path):
    with warnings.catch_warnings(action="error"):
        defs = build_definitions(home=tmp_path / "home", source=tmp_path / "not there yet")
        graph = defs.resolve_asset_graph()
    nodes = {key.to_user_string(): graph.get(key) for key in graph.get_all_asset_keys()}
    assert {name: {key.name for key in node.check_keys} for name, node in nodes.items()} == {
        asset: set(names.split()) for asset, names in CHECKS.items()
    }
    assert {
        name: sorted(key.to_user_string() for key in node.parent_keys) for name, node in nodes.items()
    } == {
        "raw_trips": [],
        "taxi_zone_lookup": [],
        "clean_trips": ["raw_trips"],
        "quarantine_trips": ["raw_trips"],
        "daily_borough_summary": ["clean_trips", "taxi_zone_lookup"],
    }
    assert {each.name: each.default_status.value for each in [*defs.schedules, *defs.sensors]} == {
        "yellow_daily_schedule": "STOPPED",
        "yellow_file_sensor": "STOPPED",
        "yellow_status_sensor": "RUNNING",
    }
    assert [job.name for job in defs.jobs] == [
        f"yellow_{name}" for name in ("daily_job", "rollback", "release", "ack", "review")
    ]
    assert nodes["raw_trips"].partitions_def.timezone == "America/New_York"
    assert nodes["taxi_zone_lookup"].partitions_def is None
    schema = nodes["quarantine_trips"].metadata["dagster/column_schema"]
    assert {"fare_amount", "failed_checks"} <= {column.name for column in schema.columns}
    assert list(tmp_path.iterdir()) == []


def test_yellow_and_green_sit_in_one_project(tmp_path):
    both = Definitions.merge(
        *(
            build_definitions(name, home=tmp_path / name, source=tmp_path, key_prefix=name)
            for name in ("yellow", "green")
        )
    )
    Definitions.validate_loadable(both)
    keys = both.resolve_asset_graph().get_all_asset_keys()
    assert keys == {AssetKey([prefix, asset]) for prefix in ("yellow", "green") for asset in CHECKS}


@pytest.mark.parametrize(
    ("file", "rows_on", "changes", "first"),
    [
        ("orders_2024-03.csv", march(9), {}, "2024-03-01"),
        ("export.csv", march(9, 4), {}, "2024-03-04"),
        ("export.csv", [date(1900, 1, 1), *march(4)], {}, "1970-01-01"),
        ("orders_2024-03.csv", march(9), {"first_day": date(2023, 5, 6)}, "2023-05-06"),
    ],
)
def test_partitions_begin_with_the_source(shop, file, rows_on, changes, first):
    shop.write(file, dict.fromkeys(rows_on, GOOD))
    shop.write_contract(**changes)
    assert (
        shop.definitions().resolve_assets_def("raw_orders").partitions_def.get_first_partition_key() == first
    )
    assert not shop.home.exists()


def test_a_dataset_that_has_ended_has_no_later_partitions_and_is_never_overdue(shop):
    shop.write_contract(last_day=march(9)[0])
    shop.drop(8), shop.drop(9), shop.drop(10)
    partitions = shop.definitions().resolve_asset_graph().get(AssetKey("raw_orders")).partitions_def
    assert partitions.get_partition_keys() == ["2024-03-08", "2024-03-09"]
    assert [report.day for report in run_partitions(shop.dataset, None).reports] == march(8, 9)
    assert (
        freshness(
            shop.dataset.contract, shop.dataset.home.state(), read_memory(shop.dataset.home).ledgers
        ).status
        == "pass"
    )


@pytest.mark.parametrize(
    "options",
    [
        {"key_prefix": "my shop"},
        {"partitions_def": MonthlyPartitionsDefinition("2024-01-01")},
        {"project": "p"},
    ],
)
def test_a_wrong_argument_is_named(shop, options):
    with pytest.raises(UsageError, match=next(iter(options))):
        shop.definitions(**options)


def test_today_is_a_partition_only_when_the_source_has_it(shop):
    today = shop.dataset.contract.now().date()
    for day in (today - timedelta(1), today):
        shop.drop(day)
        partitions = shop.definitions().resolve_asset_graph().get(AssetKey("raw_orders")).partitions_def
        assert partitions.get_last_partition_key() == str(day)


def test_a_contract_sets_owners_group_and_tags(shop):
    shop.write_contract(owners=["ann@shop.test", "team:data", "finance"], group="shop", tags={"tier": "gold"})
    for spec in shop.definitions().resolve_all_asset_specs():
        assert (spec.owners, spec.group_name) == (["ann@shop.test", "team:data", "team:finance"], "shop")
        assert spec.tags["tier"] == "gold"
        assert spec.metadata["dagster/column_schema"].columns


@pytest.mark.parametrize(
    ("text", "escaped"),
    [
        ("fare_amount is 5.5 (2%)", "fare_amount is 5.5 (2%)"),
        ("_a_ *b* `c`", r"\_a\_ \*b\* \`c\`"),
        ("![x](http://a.test/y)", r"\!\[x\](http\://a.test/y)"),
        ("<img>\n# a|b", r"\<img\> \# a\|b"),
    ],
)
def test_text_stays_text_in_markdown(text, escaped):
    assert escape(text) == escaped
    assert (
        markdown_table([{text: text, "n": None}])
        == f"| {escaped} | n |\n| --- | --- |\n| {escaped} | *null* |"
    )
