"""`report`: write the health report."""

from pathlib import Path

from cityflow_dq.cli import output
from cityflow_dq.cli.options import Options
from cityflow_dq.errors import UsageError
from cityflow_dq.report import write_project_report, write_report
from cityflow_dq.store.home import Home


def write_and_show(options: Options, out: Path | None) -> None:
    if options.is_whole_project:
        project = options.open_project(skip_broken=True)
        _require_data(
            project.root,
            any(project.root.child(name).exists for name in [*project.datasets, *project.broken]),
        )
        for name, error in project.broken.items():
            output.error(f"{name}: {error}")
        path = write_project_report(project, out)
        more = {"datasets": {name: {"path": path, "anchor": f"{name}-top"} for name in project.datasets}}
    else:
        dataset = options.dataset()
        _require_data(dataset.home, dataset.home.exists)
        path, more = write_report(dataset, out), {}
    if options.as_json:
        output.print_json({"path": path, **more})
    else:
        output.say(f"Health report: {path}")


def _require_data(folder: Home, has_data: bool) -> None:
    if not has_data:
        raise UsageError(
            f"{folder} holds no data yet. Fill it with `cityflow-dq run`, or give another --home."
        )
