import json
import re
import shlex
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
    saved = project.root / "health_report.html"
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
