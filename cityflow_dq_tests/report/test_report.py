import re
import shutil
from datetime import UTC, date, datetime, timedelta
from math import nan
from pathlib import Path

import pytest

from cityflow_dq.engine.judge import share
from cityflow_dq.errors import UsageError
from cityflow_dq.partitions import Grain
from cityflow_dq.pipeline.judge import new_build_id
from cityflow_dq.report import details, write_report
from cityflow_dq.report.charts import HEIGHT, WIDTH, chart_of
from cityflow_dq.report.timeline import Timeline
from cityflow_dq.report.trends import Trend
from cityflow_dq.store.evidence import read_report, record_report
from cityflow_dq.store.records import Change, Pointer
from cityflow_dq_tests.daily_orders import CONTRACT, Shop, day, listen, text_of

HOSTILE = "</td></svg><script>alert(1)</script><img src=x onerror=alert(2)>{{ 7*7 }}\u202e\"'"
HOSTILE_FILE = "a'&amp;{{7}}"


def timeline_of(days):
    return Timeline.of(Grain(), map(str, days))


def page_of(shop):
    return Path(write_report(shop.dataset)).read_text(encoding="utf-8")


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """Passed, warned, missing, blocked, waived and passed, with hostile text wherever the data can put it."""
    waiver = {"check": "price_is_positive", "days": str(day(5)), "reason": HOSTILE, "owner": "kim"}
    shop = Shop(tmp_path_factory.mktemp("shop"), {"waivers": [waiver | {"expires": "2999-01-01"}]})
    shop.write(1)
    shop.write(2, 12, shop=HOSTILE, name=HOSTILE_FILE, extra="<b onclick=alert(3)>")
    shop.write(4, 30)
    shop.write(5, 30)
    shop.write(6, price=20)
    shop.notes = shop.run([day(n) for n in (1, 2, 4, 5, 6)])
    return shop


@pytest.fixture
def shop(built, tmp_path):
    shutil.copytree(built.root, tmp_path / "copy")
    return Shop(tmp_path / "copy", dict(built.changes))


@pytest.mark.slow
def test_a_blocked_run_writes_the_report_and_says_where(built):
    assert f"The health report is at {built.dataset.home.store.file('health_report.html')}" in built.notes
    assert "1 day is blocked" in built.dataset.home.store.file("health_report.html").read_text(
        encoding="utf-8"
    )


@pytest.mark.parametrize(
    "words",
    [
        "2024-01-04 is blocked. price_is_positive : 30 of 40 rows fail",
        "Published 4 1 warned, 1 waived Blocked 1 not published Stale 0 need a new build Missing 1",
        "1 day is not in the source: 2024-01-03",
        "all 30 failures lie where shop = north",
        "Not published: clean_orders, by_shop",
        "cityflow-dq explain 2024-01-04",
        "blocks beyond 50%",
        "not dealt with price_is_positive warned or failed on 2 days",
        "1 day still fails. 1 day still has the data that warned.",
        "1 day is published under a waiver: 2024-01-05",
        "Acknowledge it: cityflow-dq ack price_is_positive 2024-01-04",
        "Validity 70.0% 7 of 10 results",
        "south 118 13.39",  # 78 orders at 10 and 40 at 20: the blocked day is left out, and means are weighted
    ],
)
def test_it_says(built, words):
    assert words in text_of(
        built.dataset.home.store.file("health_report.html").read_text(encoding="utf-8")
    ).replace("'", "")


def test_it_is_self_contained_and_knows_no_particular_dataset(shop):
    page = page_of(shop)
    assert all(link.startswith(("#", "data:")) for link in re.findall(r'(?:href=|src=|url\()"([^"]*)', page))
    assert "<script" not in page and "\u202e" not in page
    assert "taxi" not in page.lower()


def test_an_empty_home_says_what_to_do(tmp_path):
    assert "Nothing has been checked yet" in page_of(Shop(tmp_path))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("changes", "present", "absent"),
    [
        ({"summaries": {}}, "The data is healthy", "Summary"),
        ({"time_column": None}, "The table passed", "Calendar"),
        (
            {
                "summaries": CONTRACT["summaries"]
                | {"overall": {"measures": {"middle": {"function": "median", "column": "price"}}}}
            },
            "middle 10.00",
            "do not fit",
        ),
    ],
)
def test_other_shapes_of_contract_on_one_day(tmp_path, changes, present, absent):
    shop = Shop(tmp_path, changes)
    shop.write(1)
    shop.run()
    assert not shop.dataset.home.store.file("health_report.html").exists()
    text = text_of(page_of(shop))
    assert present in text and absent not in text


def test_a_renamed_check_keeps_its_past_and_a_changed_contract_makes_days_stale(shop):
    renamed = CONTRACT["checks"]["price_is_positive"] | {"renamed_from": "price_is_positive"}
    shop.changes = {"checks": {"sold_for_something": renamed}}
    text = text_of(page_of(shop))
    assert "price_is_positive" not in text and "1 failed 1 warned 1 waived 2 passed" in text
    assert "Stale 5" in text and "the contract changed" in text


def test_damaged_files_are_named_and_do_not_stop_it(shop):
    home = shop.dataset.home
    (home.local / f"data/by_shop/day={day(6)}/data.parquet").write_bytes(b"junk")
    next(home.local.glob(f"builds/day={day(6)}/*/by_shop.parquet")).write_bytes(b"junk")
    shutil.rmtree(home.local / "state/reports")
    for report in (f"builds/day={day(1)}/*/report.json", f"reports/day={day(1)}/*.json"):
        next(home.local.glob(report)).unlink()
    text = text_of(page_of(shop))
    assert "data/by_shop/day=2024-01-06/data.parquet was damaged" in text
    assert "validation_report.json was deleted" in text and "2024-01-05, the latest published day" in text


def test_writing_elsewhere_leaves_only_the_report(shop, tmp_path):
    out = Path(write_report(shop.dataset, tmp_path / "new" / "r.html"))
    with pytest.raises(UsageError, match="--out"):
        write_report(shop.dataset, out.parent)
    assert list(out.parent.iterdir()) == [out]


@pytest.mark.slow
def test_two_years_of_warnings_fit_and_the_newest_keep_their_rows(shop):
    home, change = shop.dataset.home, Change(at=datetime.now(UTC))
    build = home.state().partitions[str(day(2))].current
    report = read_report(home, build)
    for n, result in enumerate(report.results):
        result.status, result.sample = "warn", [{f"c{c}": f"{n} <&> {c}" * 5 for c in range(12)}] * 5
    days = [day(n) for n in range(10, 741)]
    for each in days:
        keys = {"day": each, "partition": str(each), "build_id": new_build_id(change.at)}
        verdict = record_report(home, change, report.model_copy(update=keys))
        change.builds.append(build.model_copy(update=dict(verdict) | {"files": {}}))
        change.pointers[str(each)] = Pointer(current=verdict.build_id, serves={})
    home.commit(lambda _: change)
    page = page_of(shop)
    assert details.BUDGET_BYTES / 2 < len(page.encode()) < 5_000_000
    assert all(f'id="d{each}"' in page for each in days)
    assert '<table class="sample">' in page.split(f'id="d{days[-1]}"')[1].split("</details>")[0]


@pytest.mark.slow
def test_a_column_that_drifts_is_drawn_and_marked_in_the_grid_and_the_alert(tmp_path, monkeypatch):
    shop, sent = Shop(tmp_path, {"monitors": True}), listen(monkeypatch)
    for number in range(1, 32):
        shop.write(number, price=10 if number < 31 else 0)
    shop.run()
    page = page_of(shop)
    columns = page.split('<section id="columns">')[1].split("</section>")[0]
    assert re.findall(r'<a class="warn" href="#d([\d-]+)" title="[\d-]+: (\w+)', columns) == [
        (str(day(31)), "price")
    ]
    assert re.search(r'<div class="finding">price[^<]*<svg.*this day.*usual', page)
    assert re.search(r"Finding: price.*\n  [▓░]{10} .*usually", sent[0].bodies[0])


def test_a_chart_puts_values_limits_and_marks_where_its_scale_says():
    timeline = timeline_of(day(n) for n in range(1, 5))
    trend = Trend(
        "", [0, 40, nan, 20], band=([10] * 4, [30] * 4), limits=[("fail", [20] * 4)], marks={1: "fail"}
    )
    chart = chart_of(trend, timeline)
    assert (chart.gridlines[0], chart.gridlines[-1]) == ((0, "0"), (100, "40"))
    assert chart.marks == [(37.5, 100, "fail")]
    assert chart.paths["line"].startswith(f"M{WIDTH // 8} {HEIGHT}L{3 * WIDTH // 8} 0M")
    assert chart.paths["limit-fail"].startswith(f"M0 {HEIGHT // 2}L{WIDTH} {HEIGHT // 2}")
    assert set(re.findall(r" (\d+)", chart.paths["band"])) == {str(HEIGHT // 4), str(3 * HEIGHT // 4)}


def test_a_reading_names_its_measure_and_usual_range_and_a_finger_gets_the_worst_days():
    values, band = [float(n) for n in range(90)], ([10] * 90, [30] * 90)
    trend = Trend("", values, band=band, marks={3: "warn"}, after=" rows")
    tooltips = chart_of(trend, timeline_of(day(n) for n in range(1, 91))).tooltips
    targets = [each.text for each in tooltips if each.is_touch_target]
    assert len(targets) == 9 and targets[0] == "2024-01-04: 3 rows; usually 10 to 30"


@pytest.mark.parametrize("length", [1, 2, 9, 31, 61, 200, 731, 3653])
def test_the_axis_has_a_few_labels_at_any_length(length):
    assert 1 <= len(timeline_of(date(2015, 1, 20) + timedelta(n) for n in range(length)).ticks()) <= 6


def test_a_long_gap_is_cut_out():
    timeline = timeline_of([date(2009, 1, 1), day(1), day(3)])
    assert len(timeline.slots) < 10 and timeline.numbers()[-4:] == ["", "1", "2", "3"]


def test_a_share_just_short_of_all_is_not_100_percent():
    assert (share(99_999, 100_000), share(5, 5), share(0, 0)) == ("99.9%", "100%", "n/a")


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium on PATH")
def test_in_a_browser_it_is_inert_fits_a_phone_gives_values_and_prints_whole(built):
    from playwright.sync_api import sync_playwright

    address, happened = built.dataset.home.store.file("health_report.html").as_uri(), []
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=shutil.which("chromium")) as browser,
    ):
        page = browser.new_page(viewport={"width": 360, "height": 740}, offline=True, has_touch=True)
        for kind in ("dialog", "console", "pageerror"):
            page.on(kind, lambda event: happened.append(event))
        page.on(
            "request", lambda request: request.url.startswith((address, "data:")) or happened.append(request)
        )
        page.goto(address)
        warned = page.locator("#d2024-01-02")
        assert not warned.is_visible()
        page.click('.month a[href="#d2024-01-02"]')
        shown = warned.inner_text()
        assert (
            "<script>alert(1)</script>" in shown and "<b onclick=alert(3)>" in shown and HOSTILE_FILE in shown
        )
        strip = page.locator('#c-price_is_positive [title^="2024-01-04"]')
        reading = "strip => getComputedStyle(strip, '::after').content"
        assert strip.evaluate(reading) == "none" and strip.bounding_box()["width"] >= 24
        strip.hover()
        assert strip.evaluate(reading) == '"2024-01-04: 75.00% of rows fail"'
        page.mouse.move(0, 0)
        strip.tap()
        assert strip.evaluate(reading) == '"2024-01-04: 75.00% of rows fail"'
        page.keyboard.press("ArrowRight")
        assert page.evaluate("document.activeElement.title").startswith("2024-01-05: 75.00%")
        page.evaluate("document.querySelectorAll('details').forEach(each => each.open = true)")
        assert page.evaluate("document.documentElement.scrollWidth") == 360
        assert page.locator("script, img, [onclick], [onerror]").count() == 0
        shapes = page.evaluate(
            """['pass', 'warn', 'fail', 'waived'].map(status =>
                getComputedStyle(document.querySelector('.rows .' + status)).backgroundImage)"""
        )
        assert len(set(shapes)) == 4 and all("svg" in shape for shape in shapes)
        page.goto(address)
        page.set_viewport_size({"width": 700, "height": 1000})
        page.emulate_media(media="print")
        lost = """[...document.querySelectorAll('.finding, .sample td, .rows a, .check')].filter(each =>
            !each.checkVisibility() || each.getBoundingClientRect().right > 701)"""
        assert page.evaluate(f"{lost}.length") == 0
        figure_lines = """() => [...document.querySelectorAll('.tiles dd, .summary td:not(.spark)')].map(each => {
            const range = document.createRange();
            each.firstChild.data = '123,456,789';
            range.selectNode(each.firstChild);
            return range.getClientRects().length })"""
        assert set(page.evaluate(figure_lines)) == {1}
    assert happened == []
