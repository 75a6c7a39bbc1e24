"""Source files get renamed, revised, split and archived. No row is lost or doubled on the way."""

import shutil

import pytest

from cityflow_dq.pipeline.dataset import open_dataset
from cityflow_dq_tests.sales import ONE, TWO, Sales, sale, sales
from cityflow_dq_tests.trips import shared_project, statuses

ROWS = [*sales(ONE, *range(10)), *sales(TWO, 1, 2, 3, 4), sale(ONE, 59, at="")]


def build(shop):
    shop.file = shop.write(ROWS, "t_2025-03.csv")
    shop.run()


built = shared_project(build, Sales)


def counts(shop):
    return shop.count("clean_sales"), shop.count("stray_sales")


@pytest.mark.parametrize("names", [("a.csv", "b.csv"), ("t_2025-03_part1.csv", "t_2025-03_part2.csv")])
def test_a_later_file_does_not_stand_in_for_an_archived_one(shop, names):
    archived = shop.write([*ROWS[:10], ROWS[-1]], names[0])
    shop.run()
    archived.unlink()
    shop.write([sale(ONE, 50), *sales(TWO, 1, 2, 3, 4)], names[1])
    reports = shop.run()
    assert (reports[ONE].status, reports[TWO].status) == ("stale", "published")
    assert "--force" in reports[ONE].reasons[0]
    assert counts(shop) == (14, 1)
    assert shop.run(ONE, force=True)[ONE].total_rows == 1


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"t_2025-03_v2.csv": ROWS[1:]}, (13, 1)),
        ({"t_202503.csv": [*ROWS[1:13], ROWS[-1]]}, (12, 1)),
        ({"t_2025-03_part1.csv": ROWS[::2], "t_2025-03_part2.csv": ROWS[1::2]}, (14, 1)),
    ],
    ids=["shares a day", "has the same name", "is split"],
)
def test_another_version_of_a_file_takes_its_place(built, files, expected):
    built.file.unlink()
    for name, rows in files.items():
        built.write(rows, name)
    assert set(statuses(built.run()).values()) <= {"published", "unchanged"}
    assert counts(built) == expected


def test_correcting_the_month_in_a_name_takes_back_the_strays(shop):
    misnamed = shop.write(sales(ONE, 1, 2, 3, 4), "t_2025-04.csv")
    shop.run("2025-04-01")
    misnamed.rename(shop.source / "t_2025-03.csv")
    shop.run(ONE)
    assert counts(shop) == (4, 0)


def test_a_copied_daily_drop_leaves_its_late_rows_in_their_day(shop):
    shop.write(sales(ONE, 1, 2, 3, 4), f"t_{ONE}.csv")
    late = shop.write([*sales(TWO, 1, 2, 3, 4), sale(ONE, 50)], f"t_{TWO}.csv")
    shop.run()
    shutil.copy(late, shop.source / f"t_{TWO} (1).csv")
    assert statuses(shop.run()) == {"03": "stale", "04": "stale"}
    assert shop.count("clean_sales") == 9


@pytest.mark.parametrize(("held_rows", "status"), [(True, "stale"), (False, "published")])
def test_deleting_an_unreadable_part(shop, held_rows, status):
    shop.write(sales(ONE, 1, 2, 3, 4), "t_2025-03_part1.csv")
    part = shop.source / "t_2025-03_part2.csv"
    if held_rows:
        shop.write([sale(ONE, 50)], part.name)
    shop.run(ONE)
    part.write_text("")
    assert shop.run(ONE)[ONE].status == "blocked"
    part.unlink()
    assert shop.run(ONE)[ONE].status == status
    assert shop.count("clean_sales") == 4 + held_rows


def test_a_new_contract_reaches_days_whose_file_was_renamed_and_then_archived(shop):
    file = shop.write(ROWS, "a.csv")
    shop.run()
    file = file.rename(shop.source / "b.csv")
    assert statuses(shop.run()) == {"03": "unchanged", "04": "unchanged"}
    file.unlink()
    shop.contract = shop.root / "new.yaml"
    shop.extend("checks: {small: amount < 300}")
    assert shop.run(ONE)[ONE].status == "published"
    assert shop.sql("SELECT status FROM days ORDER BY day") == [("published",), ("stale",)]
    assert open_dataset(shop.home).contract_place == str(shop.contract)


@pytest.mark.slow
@pytest.mark.parametrize("dated", [True, False])
def test_run_and_status_agree_about_a_revised_export_under_another_name(tmp_path, dated):
    shop = (
        Sales(tmp_path)
        if dated
        else Sales(tmp_path, "columns: {id: integer, at: timestamp, amount: number}\n")
    )
    first = shop.write(sales(ONE, 1), "export_a.csv")
    shop.run()
    first.unlink()
    shop.write(sales(ONE, 2, 3), "export_b.csv")
    done, [status] = shop.cli("run"), shop.json("status")["days"]
    assert (done.exit_code, status["status"], "up to date" in done.output) == (2, "stale", False)
    assert "stale" in done.stdout
    assert "--force" in done.stderr and "--force" in status["reasons"][0]
