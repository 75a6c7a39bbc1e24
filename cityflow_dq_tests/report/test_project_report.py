import json
import re
import shlex
import shutil
from html import unescape

import pytest

from cityflow_dq.pipeline.project import open_project
from cityflow_dq_tests.daily_orders import Shop, run, text_of
from cityflow_dq_tests.trips import cli


@pytest.mark.slow
def test_one_report_has_an_overview_and_each_dataset_and_follows_a_fix(tmp_path):
    shops = {name: Shop(tmp_path / name) for name in ("east", "west", "unbuilt")}
    for shop, bad in zip(shops.values(), (0, 30, 0), strict=True):
        shop.write(1, bad)
    entries = {
        name: {"contract": each.dataset.contract_place, "source": f"{name}/source"}
        for name, each in shops.items()
    }
    (file := tmp_path / "cityflow.yaml").write_text(json.dumps({"datasets": entries}))
    project = open_project(file, tmp_path / "homes")
    run(project.datasets["east"])
    run(project.datasets["west"])
    printed = json.loads(cli("report", "--project", file, "--home", project.root, "--json").stdout)
    saved = project.root.store.file("health_report.html")
    assert printed["path"] == str(saved) and list(printed["datasets"]) == list(shops)
    page = saved.read_text(encoding="utf-8")
    overview = text_of(page.split("<main>")[0])
    for words in ("east The data is healthy 1 day", "west 1 day is blocked", "unbuilt 1 day is missing"):
        assert words in overview
    ids = re.findall(r' id="([^"]*)', page)
    assert len(ids) == len(set(ids)) and set(re.findall(r'href="#([^"]*)', page)) <= set(ids)
    explain = shlex.split(unescape(re.search(r">cityflow-dq (explain.*?)<", page)[1]))
    assert "west" in explain and "price_is_positive" in cli(*explain).stdout
    shops["west"].write(1)
    run(project.datasets["west"])
    assert "west The data is healthy" in text_of(saved.read_text(encoding="utf-8"))


@pytest.fixture(scope="module")
def troubled(tmp_path_factory):
    """A project with a dataset that warned, one whose source has gone, and one with a typo in its contract."""
    folder = tmp_path_factory.mktemp("troubled")
    shops = {name: Shop(folder / name) for name in ("warned", "gone", "typo")}
    for name, shop in shops.items():
        shop.write(1, 5 if name == "warned" else 0)
    shops["warned"].write(2)
    entries = {
        name: {"contract": each.dataset.contract_place, "source": f"{name}/source"}
        for name, each in shops.items()
    }
    (file := folder / "cityflow.yaml").write_text(json.dumps({"datasets": entries}))
    project = open_project(file, folder / "homes")
    run(project.datasets["warned"])
    run(project.datasets["gone"])
    shutil.rmtree(folder / "gone/source")
    (folder / "typo/orders.yaml").write_text("colums: {}")
    cli("report", "--project", file, "--home", project.root)
    return project


def test_the_overview_hides_nothing_and_a_typo_stops_only_its_own_dataset(troubled):
    page = troubled.root.store.file("health_report.html").read_text(encoding="utf-8")
    overview = text_of(page.split("<main>")[0])
    assert re.search(r"warned 1 incident has not been dealt with 2 days .* 1 warned gone", overview)
    assert "gone The source cannot be read" in overview
    assert re.search(r"typo It cannot be read .*colums.* cityflow-dq lint", overview)
    options = ("--project", troubled.file, "--home", troubled.root)
    status = cli("status", *options)
    assert status.exit_code == 2 and "2 days: 2 published" in status.stdout and "colums" in status.stderr
    assert cli("explain", "2024-01-01", "--dataset", "warned", *options).exit_code == 0


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium on PATH")
def test_a_link_from_the_overview_does_not_land_under_another_menu(troubled):
    from playwright.sync_api import sync_playwright

    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=shutil.which("chromium")) as browser,
    ):
        page = browser.new_page(offline=True)
        page.goto(troubled.root.store.file("health_report.html").as_uri())
        page.click('.overview a[href="#gone-top"]')
        menu = page.locator("#warned-top nav").bounding_box()
        assert menu["y"] + menu["height"] <= 0 <= page.locator("#gone-top h1").bounding_box()["y"] < 60
