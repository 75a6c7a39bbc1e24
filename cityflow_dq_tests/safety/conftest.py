import shutil
from dataclasses import dataclass

import pytest

from cityflow_dq.store.home import Home
from cityflow_dq_tests.sales import ONE, TWO, Sales, sales

OLD_ROWS = [*sales(ONE, *range(4), "x"), *sales(TWO, *range(3), "x"), *sales("2009-01-01", 1)]
NEW_ROWS = [*sales(ONE, *range(7), *"xxx"), *sales(TWO, *range(5), *"xx"), *sales("2009-01-01", 1, 2)]


@dataclass
class Scenario:
    """A home with two published days, whose source has since been replaced."""

    template: Sales
    old: dict
    new: dict

    def copy(self, folder, place=None):
        shutil.rmtree(folder, ignore_errors=True)
        shutil.copytree(self.template.home, folder / "home")
        project = Sales(folder)
        if place and (address := place(project.home)) != project.home:
            project.home = address
            shutil.copytree(folder / "home/dagster", Home(address).local / "dagster")
        project.write(NEW_ROWS)
        return project


@pytest.fixture(scope="session")
def scenario(tmp_path_factory):
    template = Sales(tmp_path_factory.mktemp("template"))
    template.write(OLD_ROWS)
    assert template.cli("run").exit_code == 0
    found = Scenario(template, template.contents(), {})
    undisturbed = found.copy(tmp_path_factory.mktemp("undisturbed"))
    assert undisturbed.cli("run").exit_code == 0
    found.new = undisturbed.contents()
    return found
