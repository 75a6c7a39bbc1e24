"""Run a command on the chosen partitions of a dataset, or of each dataset of a project in order."""

import json
from collections.abc import Callable

from cityflow_dq.cli import output
from cityflow_dq.cli.options import Options
from cityflow_dq.errors import CityFlowError
from cityflow_dq.pipeline.periods import chosen_partitions
from cityflow_dq.pipeline.project import overridden
from cityflow_dq.secrets import mask


def for_each_dataset(
    options: Options, start: str | None, end: str | None, command: Callable[..., int]
) -> int:
    """Run the command, and return its highest exit status. One dataset's error does not stop the others."""
    as_json = options.as_json
    if not options.is_whole_project:
        dataset = options.dataset
        return command(dataset, chosen_partitions(dataset, start, end), as_json=as_json)
    project = options.open_project(skip_broken=True)
    statuses = []
    chosen = {
        name: chosen_partitions(each, start, end)
        for name, each in project.datasets.items()
        if each.contract.time_column
    }
    for n, name in enumerate([*project.datasets, *project.broken]):
        if as_json:  # each command prints its own value, so write only the object around them
            print("," if n else '{"datasets": {', f"{json.dumps(name)}: ", end="")
        else:
            output.say(f"\n{name}" if n else name, "bold underline")
        try:
            dataset = overridden(project.dataset(name), None, None, {}, options.publish_to)
            statuses.append(command(dataset, chosen.get(name), as_json=as_json))
        except CityFlowError as error:
            output.errors([f"{name}: {error}"])
            statuses.append(error.exit_code)
            if as_json:
                output.print_json({"error": mask(str(error))})
    if as_json:
        print("}}")
    return max(statuses)
