"""The real webserver: through `cityflow-dq ui` in a browser, and through plain `dagster dev`."""

import re
import shutil
import signal
import subprocess
import sys

import psutil
import pytest

from cityflow_dq_tests.conftest import ROOT
from cityflow_dq_tests.orchestration.orders import BLOCKED
from cityflow_dq_tests.processes import background, cli, free_port, graphql, wait_for

pytestmark = pytest.mark.slow
CHECK_PAGE = "/assets/clean_orders?view=checks&checkDetail=min_pass_rate"
FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


@pytest.fixture
def port():
    return free_port()


@pytest.fixture
def page(port):
    if not (chromium := shutil.which("chromium")):
        pytest.skip("there is no chromium on PATH")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=chromium, args=FLAGS)
        opened = browser.new_page(
            base_url=f"http://127.0.0.1:{port}", viewport={"width": 1440, "height": 900}
        )
        opened.set_default_timeout(120_000)
        yield opened
        browser.close()


def finished_runs(port, count):
    """Their statuses, oldest first, once there are that many."""

    def statuses():
        runs = graphql(port, "{runsOrError {... on Runs {results {status}}}}")["runsOrError"]["results"]
        found = [run["status"] for run in reversed(runs) if run["status"] in ("SUCCESS", "FAILURE")]
        return len(found) >= count and found

    return wait_for(statuses)


def materialize(page, days):
    page.goto("/asset-groups")
    page.get_by_role("button", name="Materialize all").click()
    dialog = page.get_by_role("dialog")
    dialog.get_by_role("button", name="Show all partitions").click()
    dialog.get_by_role("button", name="Custom").click()
    dialog.get_by_role("textbox").first.fill(days)
    dialog.get_by_role("textbox").first.press("Enter")
    dialog.get_by_role("button", name="Launch 1 run").click()


def history(page, day):
    """The text of that day's rows in the check's history."""
    page.goto(CHECK_PAGE)
    page.get_by_role("tab", name="Execution history").click()
    rows = page.get_by_role("row").filter(has_text=day)
    rows.first.wait_for()
    return rows.all_inner_texts()


def follow(page, alerts, label, reason):
    """Open the latest link with this label in an alert, type a reason into the launchpad, and launch it."""
    page.goto(re.findall(rf"{label}: (http\S+)", "\n".join(alerts()))[-1])
    page.locator(".CodeMirror-line").filter(has_text="reason").click()
    for key in ("End", "ArrowLeft"):
        page.keyboard.press(key)
    page.keyboard.insert_text(reason)
    page.get_by_role("button", name="Launch Run").click()
    page.get_by_text("Success", exact=True).first.wait_for()


def expect_failed_days(page, count):
    page.goto("/assets/clean_orders?view=partitions")
    page.get_by_text(f"Failed ({count})").wait_for()


def test_days_are_built_withdrawn_and_released_in_the_browser(shop, page, port, alerts):
    shop.drop(1, (5, 6, 500, -1)), shop.drop(2, BLOCKED)
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    command = cli("ui", *shop.options, "--port", port)
    with background(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as ui:
        wait_for(lambda: graphql(port, "{version}") or ui.poll() is not None)
        assert ui.poll() is None, ui.stdout.read()
        materialize(page, "2024-03-01")
        assert finished_runs(port, 1) == ["SUCCESS"]
        assert shop.published("sales") == [1]
        [row] = history(page, "2024-03-01")
        assert "Passed" in row and "3 of 4 rows pass" in row

        page.get_by_role("button", name="Execute all").click()
        assert finished_runs(port, 2)[-1] == "SUCCESS"
        assert ["Passed" in row for row in history(page, "2024-03-01")] == [True, True]

        materialize(page, "2024-03-02")
        assert finished_runs(port, 3)[-1] == "FAILURE"
        assert shop.published("sales") == [1]
        [row] = history(page, "2024-03-02")
        assert "Failed" in row and "1 of 3 rows pass" in row

        follow(page, alerts, "Withdraw it", "sent in cents")
        assert shop.published("sales") == []
        expect_failed_days(page, 2)
        follow(page, alerts, "Release its newest build", "it was right")
        assert shop.published("sales") == [1]
        expect_failed_days(page, 1)

        page.goto("/assets/clean_orders")
        page.get_by_role("link", name="Open the health report").click()
        page.get_by_text("1 day is blocked").wait_for()

        started = psutil.Process(ui.pid).children(recursive=True)
        ui.send_signal(signal.SIGINT)
        said = ui.communicate(timeout=120)[0]
    assert ui.returncode == 0
    assert f"http://127.0.0.1:{port}/asset-groups" in said
    assert said.endswith("Ctrl-C stops it.\n")  # and nothing of the runs
    wait_for(lambda: not any(map(is_alive, started)), 30)
    assert [url for url in requests if not re.match(r"(blob:)?http://127\.0\.0\.1:|data:", url)] == []


def is_alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def test_the_ui_says_why_dagster_did_not_start(shop, port):
    (folder := shop.home / "dagster").mkdir(parents=True)
    (folder / "dagster.yaml").write_text("no_such_setting: 1\n")
    ended = subprocess.run(
        cli("ui", *shop.options, "--port", port), capture_output=True, text=True, timeout=180, check=False
    )
    assert ended.returncode == 2
    assert "no_such_setting" in ended.stderr
    assert "Traceback" not in ended.stderr and "Ctrl-C" not in ended.stdout


def test_dagster_dev_loads_the_graph_from_the_repository_and_leaves_no_litter(port, tmp_path):
    # A copy, since other tests write in the repository meanwhile.
    (checkout := tmp_path / "checkout").mkdir()
    for name in ("workspace.yaml", "dagster.yaml", "pyproject.toml"):
        shutil.copy(ROOT / name, checkout)
    (checkout / "cityflow_dq").symlink_to(ROOT / "cityflow_dq")

    def names():
        return {path.name for path in checkout.iterdir()}

    def ticks():
        query = """{repositoriesOrError {... on RepositoryConnection {nodes {
            sensors {sensorState {ticks(limit: 1, statuses: [SKIPPED, SUCCESS, FAILURE]) {status}}}}}}}"""
        [repository] = graphql(port, query)["repositoriesOrError"]["nodes"]
        return [tick["status"] for each in repository["sensors"] for tick in each["sensorState"]["ticks"]]

    before, log = names(), tmp_path / "log"
    command = [sys.executable, "-m", "dagster", "dev", "--port", str(port)]
    with log.open("w") as output, background(command, cwd=checkout, stdout=output, stderr=output) as dev:
        found = wait_for(lambda: graphql(port, "{assetNodes {assetKey {path}}}") or dev.poll() is not None)
        assert dev.poll() is None, log.read_text()
        assert {node["assetKey"]["path"][0] for node in found["assetNodes"]} == {
            "raw_trips",
            "clean_trips",
            "quarantine_trips",
            "daily_borough_summary",
            "taxi_zone_lookup",
        }
        assert "FAILURE" not in wait_for(ticks)
        assert not re.search("Traceback|ERROR|Telemetry", log.read_text())
        dev.send_signal(signal.SIGINT)
        dev.wait(120)
    assert names() == before
