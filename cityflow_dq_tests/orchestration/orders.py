"""A small dataset of orders in daily files, which is run through Dagster."""

import os
import time
from dataclasses import dataclass
from datetime import date

import yaml
from dagster import AssetCheckKey, AssetKey, DagsterInstance, DailyPartitionsDefinition

from cityflow_dq import build_definitions
from cityflow_dq_tests.trips import Project

CONTRACT = {
    "name": "orders",
    "time_column": "at",
    "columns": {"id": "integer", "at": "timestamp", "shop": "integer", "amount": "number"},
    "lookups": {"shops": {"key": "shop", "columns": {"shop": "integer", "city": "text"}}},
    "checks": {
        "amount_is_positive": {"expect": "amount > 0", "quarantine": True},
        "amount_is_small": {"expect": "amount < 100", "warn_above": 0},
    },
    "summaries": {
        "sales": {
            "join": {"shops": "shop"},
            "group_by": {"city": "shops.city"},
            "measures": {"revenue": {"function": "sum", "column": "amount"}},
        }
    },
}
MARCH = DailyPartitionsDefinition(start_date="2024-03-01", end_date="2024-04-01")
GOOD, WARNED, BLOCKED = (5, 6, 7, -1), (5, 500), (-1, -2, 3)


def march(*days):
    return [date(2024, 3, day) for day in days]


def day_range(first, last):
    return {
        "dagster/asset_partition_range_start": f"2024-03-{first:02}",
        "dagster/asset_partition_range_end": f"2024-03-{last:02}",
    }


@dataclass
class Shop(Project):
    def __post_init__(self):
        self.home, self.source, self.contract = (
            self.root / name for name in ("home", "drops", "orders.yaml")
        )
        self.source.mkdir(parents=True)
        (self.source / "shops.csv").write_text("shop,city\n1,Cork\n2,Lyon\n")
        self.write_contract()

    def write_contract(self, **changes):
        self.contract.write_text(yaml.safe_dump(CONTRACT | changes))

    def drop(self, day, amounts=GOOD, *, settled=True):
        day = march(day)[0] if isinstance(day, int) else day
        return self.write(f"orders_{day}.csv", {day: amounts}, settled=settled)

    def write(self, name, amounts_by_day, *, settled=True):
        path = self.source / name
        path.write_text(orders_csv(amounts_by_day))
        if settled:
            os.utime(path, (time.time() - 3600,) * 2)
        return path

    def definitions(self, **options):
        return build_definitions(self.contract, **{"home": self.home, "source": self.source} | options)

    def materialize(self, instance, tags=None, assets=None, checks=None, **options):
        """As the UI launches it: a subset of the job, and the days in its tags."""
        job = self.definitions().resolve_job_def("orders_daily_job")
        if assets is not None or checks is not None:
            job = job.get_subset(
                asset_selection={AssetKey(asset) for asset in assets or ()},
                asset_check_selection={AssetCheckKey(AssetKey(at), name) for at, name in checks or ()},
            )
        return job.execute_in_process(instance=instance, tags=tags, raise_on_error=False, **options)

    def instance(self):
        """The one that the command line records in."""
        return DagsterInstance.from_config(str(self.home / "dagster"))

    def published(self, asset):
        return sorted(int(path.parent.name[-2:]) for path in (self.home / "data" / asset).glob("*/*.parquet"))

    def builds(self, day):
        return len(list(self.home.glob(f"builds/day={march(day)[0]}/*/report.json")))

    def day_states(self, instance, asset):
        """The days of March that the UI shows as materialised, and as failed."""
        states = instance.get_status_by_partition(AssetKey(asset), MARCH.get_partition_keys(), MARCH)
        return tuple(
            [int(day[-2:]) for day, state in states.items() if state and state.value == wanted]
            for wanted in ("MATERIALIZED", "FAILED")
        )

    def check_states(self, instance, asset, name):
        """The days of March in each state that the UI shows for a check."""
        key = AssetCheckKey(AssetKey(asset), name)
        state = instance.event_log_storage.get_asset_check_state([(key, MARCH)])[key]
        return {
            status.value: _numbers(days.subset_value)
            for status, days in state.subsets.items()
            if not days.is_empty
        }


def _numbers(subset):
    return sorted(int(key[-2:]) for key in subset.get_partition_keys())


def orders_csv(amounts_by_day):
    rows = [(day, n, amount) for day, amounts in amounts_by_day.items() for n, amount in enumerate(amounts)]
    lines = [f"{day.toordinal() * 100 + n},{day} 10:00:00,{1 + n % 2},{amount}\n" for day, n, amount in rows]
    return "id,at,shop,amount\n" + "".join(lines)
