"""`report`: write the health report."""

from pathlib import Path

from cityflow_dq.cli import output
from cityflow_dq.cli.options import Options
from cityflow_dq.errors import UsageError
from cityflow_dq.report import write_project_report, write_report

_NO_DATA = "holds no data yet. Fill it with `cityflow-dq run`, or give another --home."


def write_and_show(options: Options, out: Path | None) -> None:
    document: dict[str, object]
    if options.is_whole_project:
        project = options.open_project(skip_broken=True)
        if not any(project.root.child(name).exists for name in [*project.datasets, *project.broken]):
            raise UsageError(f"{project.root} {_NO_DATA}")
        output.errors([f"{name}: {error}" for name, error in project.broken.items()])
        path = write_project_report(project, out)
        anchors = {name: {"path": path, "anchor": f"{name}-top"} for name in project.datasets}
        document = {"path": path, "datasets": anchors}
    elif options.dataset.home.exists:
        document = {"path": write_report(options.dataset, out)}
    else:
        raise UsageError(f"{options.dataset.home} {_NO_DATA}")
    if options.as_json:
        output.print_json(document)
    else:
        output.say(f"Health report: {document['path']}")
