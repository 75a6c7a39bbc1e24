"""Kills and races in a rollback and in the migration from earlier formats."""

import json
import shutil
from io import BytesIO
from pathlib import Path

import pyarrow.parquet as pq
import pytest

from cityflow_dq.actions.rollback import roll_back
from cityflow_dq.pipeline.dataset import open_dataset
from cityflow_dq.pipeline.migration import open_stored_home
from cityflow_dq.pipeline.status import dataset_status
from cityflow_dq.store.home import FORMAT, Home
from cityflow_dq_tests import homes
from cityflow_dq_tests.release.test_formats import assert_holds_what_it_held
from cityflow_dq_tests.safety.killing import SOAK_KILLS, boundaries, start, was_killed
from cityflow_dq_tests.sales import ONE, Sales, sales

pytestmark = pytest.mark.slow


def back(shop, withdraw=False):
    roll_back(shop.dataset, ONE, "A test.", "tests", withdraw=withdraw)


@pytest.fixture(scope="module")
def resent(tmp_path_factory):
    shop = Sales(tmp_path_factory.mktemp("resent"))
    for amounts in ((1, 2), (10, 20, 30)):
        shop.write(sales(ONE, *amounts))
        shop.run()
    return shop


def served(shop):
    """The day's status and sums, which every way of reading the home must agree on."""
    [report] = shop.status().values()
    sums = []
    for table, column in (("raw_sales", "amount"), ("clean_sales", "amount"), ("takings", "total")):
        [(total,)] = shop.sql(f"SELECT sum({column}) FROM {table}")
        key = f"data/{table}/day={ONE}/data.parquet"
        assert (key in homes.keys(shop.home)) == bool(total)
        if total:
            assert (
                sum(pq.ParquetFile(BytesIO(homes.read(shop.home, key))).read()[column].to_pylist()) == total
            )
        sums.append(total)
    return report.status, *sums, shop.count("rollbacks")


@pytest.mark.parametrize(
    ("withdraw", "after"), [(False, ("published", 3, 3, 3, 1)), (True, ("withdrawn", 60, None, None, 1))]
)
def test_a_killed_rollback_happens_whole_or_not_at_all(resent, tmp_path, withdraw, after, either_home):
    seen = []
    for boundary in boundaries(3):
        shop = Sales(shutil.copytree(resent.root, tmp_path / str(boundary)))
        shop.home = either_home(shop.home)
        killed = was_killed(shop.home, boundary, back, shop, withdraw)
        seen.append(served(shop))
        if not killed:
            break
    assert set(seen) == {("published", 60, 60, 60, 0), after}
    assert boundary > 5


def test_a_rollback_that_races_with_runs_holds(resent, tmp_path, either_home):
    shop = Sales(shutil.copytree(resent.root, tmp_path / "shop"))
    shop.home = either_home(shop.home)
    racers = [start(shop.home, None, *action) for action in ([shop.run], [back, shop], [shop.run])]
    for racer in racers:
        racer.join()
    assert [racer.exitcode for racer in racers] == [0, 0, 0]
    assert served(shop) == ("published", 3, 3, 3, 1)


def upgrade(home):
    open_stored_home(Home(home))


@pytest.mark.parametrize("old", [1, 2])
def test_a_migration_survives_a_kill_at_any_point(tmp_path, old, either_home):
    for boundary in boundaries(11):
        shutil.unpack_archive(
            Path(__file__).parents[1] / f"release/format_{old}.zip", tmp_path / str(boundary)
        )
        home = either_home(folder := tmp_path / str(boundary) / "home")
        killed = was_killed(home, boundary, upgrade, home)
        status = dataset_status(open_dataset(home), read_new_files=True)  # its source was copied with it
        assert [plan.status for plan in status.plans] == ["published", "blocked", "published"]
        assert [len(plan.stored.builds) for plan in status.plans] == [old, 2, old]
        assert json.loads(homes.read(home, "format.json")) == {"format": FORMAT}
        if SOAK_KILLS or boundary == 12 or not killed:
            assert_holds_what_it_held(home, folder)
        if not killed:
            break
    assert 20 < boundary < 190
