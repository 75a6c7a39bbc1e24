import shutil
from dataclasses import dataclass

import pytest

from cityflow_dq_tests.trips import Project, trips

DAYS = ("2024-01-01", "2024-01-02")


@dataclass
class Scenario:
    """A home with two published days, whose source has since been replaced."""

    template: Project
    old: dict
    new: dict

    def copy(self, folder):
        shutil.rmtree(folder, ignore_errors=True)
        shutil.copytree(self.template.home, folder / "home")
        project = Project(folder)
        project.write(NEW_ROWS)
        return project


NEW_ROWS = [*trips(DAYS[0], 7, 3), *trips(DAYS[1], 5, 2), *trips("2009-01-01", 2)]


@pytest.fixture(scope="session")
def scenario(tmp_path_factory):
    template = Project(tmp_path_factory.mktemp("template"))
    template.write([*trips(DAYS[0], 4, 1), *trips(DAYS[1], 3, 1), *trips("2009-01-01", 1)])
    assert template.cli("run").exit_code == 0
    found = Scenario(template, template.contents(), {})
    undisturbed = found.copy(tmp_path_factory.mktemp("undisturbed"))
    assert undisturbed.cli("run").exit_code == 0
    found.new = undisturbed.contents()
    return found
