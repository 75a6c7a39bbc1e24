"""Run a command on the chosen days of a dataset, or of each dataset of a project in order."""

import json
from collections.abc import Callable

from cityflow_dq.cli import output
from cityflow_dq.cli.options import Options, chosen_days, days_of
from cityflow_dq.errors import CityFlowError
from cityflow_dq.pipeline.project import overridden
from cityflow_dq.secrets import mask


def for_each_dataset(
    options: Options, start: str | None, end: str | None, command: Callable[..., int]
) -> int:
    """Give the highest exit status. One dataset's error does not stop the others."""
    as_json = options.as_json
    if not options.is_whole_project:
        dataset = options.dataset()
        return command(dataset, days_of(dataset, start, end), as_json=as_json)
    project, days = options.open_project(), chosen_days(start, end)
    statuses = []
    for n, (name, dataset) in enumerate(project.datasets.items()):
        if as_json:
            print("," if n else '{"datasets": {', f"{json.dumps(name)}: ", end="")
        else:
            output.say(f"\n{name}" if n else name, "bold underline")
        try:
            its_days = days if dataset.contract.time_column else None
            chosen = overridden(dataset, None, None, {}, options.publish_to)
            statuses.append(command(chosen, its_days, as_json=as_json))
        except CityFlowError as error:
            output.error(f"{name}: {error}")
            statuses.append(error.exit_code)
            if as_json:
                output.print_json({"error": mask(str(error))})
    if as_json:
        print("}}")
    return max(statuses)
