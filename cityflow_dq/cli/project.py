"""Run a command on each dataset of a project, in order."""

import json
from collections.abc import Callable
from datetime import date

from cityflow_dq.cli import output
from cityflow_dq.errors import CityFlowError
from cityflow_dq.pipeline.project import Project, overridden
from cityflow_dq.secrets import mask


def for_each_dataset(
    project: Project,
    days: list[date] | None,
    command: Callable[..., int],
    publish_to: str | None,
    as_json: bool,
) -> int:
    """Give the highest exit status. One dataset's error does not stop the others."""
    statuses = []
    for n, (name, dataset) in enumerate(project.datasets.items()):
        if as_json:
            print("," if n else '{"datasets": {', f"{json.dumps(name)}: ", end="")
        else:
            output.say(f"{chr(10) if n else ''}{name}", "bold underline")
        try:
            its_days = days if dataset.contract.time_column else None
            statuses.append(
                command(overridden(dataset, None, None, {}, publish_to), its_days, as_json=as_json)
            )
        except CityFlowError as error:
            output.error(f"{name}: {error}")
            statuses.append(error.exit_code)
            if as_json:
                output.print_json({"error": mask(str(error))})
    if as_json:
        print("}}")
    return max(statuses)
