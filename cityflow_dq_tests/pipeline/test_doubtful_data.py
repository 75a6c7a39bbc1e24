"""What is known to be doubtful stays out of service."""

import os
import subprocess
from datetime import UTC, datetime, timedelta

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from cityflow_dq_tests.sales import ONE, Sales, sale, sales
from cityflow_dq_tests.trips import COMMAND, period

pytestmark = pytest.mark.slow
ITEMS = "rows: sales\ncolumns: {item: text, amount: integer}\n"


def test_a_change_that_a_monitor_blocks_stays_blocked_until_it_is_expected(shop):
    shop.extend("monitors: {block: [amount]}")
    days = period("2025-01-01", "2025-02-25")
    amounts = {when: 100 if n >= len(days) - 14 else 1 for n, when in enumerate(days)}
    shop.write(
        [sale(when, n, amount=(2 + n % 7) * amounts[when]) for when in days for n in range(60)], "all.csv"
    )
    assert [each.status for each in shop.run().values()][-15:] == ["published", *["blocked"] * 14]
    assert shop.cli("release", "2025-02-12", "--reason", "this one is right").exit_code == 0
    assert shop.run("2025-02-12", force=True)["2025-02-12"].status == "published"
    assert shop.cli("ack", "columns_as_usual", "--expected", "--reason", "now in cents").exit_code == 0
    assert shop.cli("run").exit_code == 0
    assert shop.count("days WHERE status = 'published'") == len(days)


def test_many_unreadable_values_warn_and_name_their_column(shop):
    shop.write(sales(ONE, *range(12), *["x"] * 8))
    result = shop.ran()[ONE].result("unreadable_value")
    assert (result.status, "amount" in result.message, shop.count("clean_sales")) == ("warn", True, 12)


@pytest.mark.parametrize(
    ("last", "reason"), [("Total,50", "totals row"), ("\nSource: a survey,", "footnote")]
)
def test_a_total_or_a_footnote_is_quarantined_unless_it_is_said_to_be_data(tmp_path, last, reason):
    table = Sales(tmp_path, ITEMS)
    (table.source / "items.csv").write_text(f"item,amount\ntea,5\njam,10\noil,15\nrye,20\n{last}\n")
    assert table.ran()["None"].rows_passed == 4
    assert reason in table.sql("SELECT unreadable_values FROM quarantine_sales")[0][0]
    table.extend("reading: {skip_footer: 0}")
    assert table.ran()["None"].rows_passed == 5


def write_int96_times(folder):
    times = pa.table({"v": [datetime(2025, 3, 2, 2, 30)]})
    pq.write_table(times, folder / "t.parquet", use_deprecated_int96_timestamps=True)


def write_days_first(folder):
    (folder / "t.csv").write_text("v\n13/03/2025\n14/03/2025\n02/03/2025\n")


def write_two_sheets(folder):
    with pd.ExcelWriter(folder / "t.xlsx") as workbook:
        for name in ("draft", "final"):
            pd.DataFrame({"v": [1, 2]}).to_excel(workbook, sheet_name=name, index=False)


def write_durations(folder):
    pq.write_table(pa.table({"v": [timedelta(minutes=5)]}), folder / "t.parquet")


@pytest.mark.parametrize(
    ("write", "contract", "key"),
    [
        (write_int96_times, "timestamp}\ntimezone: America/New_York", "reading.timezone"),
        (write_days_first, "date}\nreading: {date_order: month_first}", "date_order"),
        (write_two_sheets, "integer}", "reading.sheet"),
        (write_durations, "integer}", "unit"),
    ],
)
def test_a_file_that_could_be_misread_is_refused_with_the_key_that_settles_it(tmp_path, write, contract, key):
    table = Sales(tmp_path, f"rows: sales\ncolumns: {{v: {contract}\n")
    write(table.source)
    done = table.cli("run")
    assert (done.exit_code, table.count("clean_sales")) == (1, 0)
    assert key in done.stdout


def test_the_machines_time_zone_does_not_change_a_verdict(shop):
    an_hour_ago = datetime.now(UTC) - timedelta(hours=1)
    shop.extend("""checks: {past: '"at" <= now()'}""")
    shop.write([{"id": 1, "at": f"{an_hour_ago:%Y-%m-%d %H:%M:%S}", "amount": 1}], "all.csv")
    elsewhere = {**os.environ, "TZ": "Pacific/Honolulu"}
    assert (
        subprocess.run([*COMMAND, "run", *shop.options], env=elsewhere, capture_output=True).returncode == 0
    )
    assert shop.amounts() == [1]
