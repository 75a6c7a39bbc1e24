"""The health report: one HTML file that needs no network and no script."""

from pathlib import Path
from uuid import uuid4

from cityflow_dq.errors import UsageError
from cityflow_dq.pipeline.dataset import Dataset
from cityflow_dq.pipeline.project import Project, open_project
from cityflow_dq.store.acks import acks_folder
from cityflow_dq.store.commit import Workspace
from cityflow_dq.store.home import Home


def write_report(dataset: Dataset, out: Path | None = None) -> Path:
    """Write the report on a dataset's status, by default into its home. It is never seen half-written."""
    from cityflow_dq.report.page import render_page

    home = dataset.home
    with home.explaining_errors():
        page = render_page(dataset)
        if out is None:
            with Workspace(home) as workspace, workspace.commit() as commit:
                commit.write(page, home.health_report)
            return home.health_report
    return _write(page, out)


def write_project_report(project: Project, out: Path | None = None) -> Path:
    """Write one report with an overview and every dataset, by default beside the datasets' homes."""
    from cityflow_dq.report.page import render_project_page

    page = render_project_page(project.file.parent.name, project.datasets)
    return _write(page, out or Home(project.root).health_report)


def refresh_saved_reports(dataset: Dataset) -> None:
    """Write again the saved reports that show the dataset, if its home has changed since."""
    home = dataset.home
    records = [acks_folder(home), home.history, *home.state.glob("*")]
    changed_at = max((path.stat().st_mtime_ns for path in records if path.exists()), default=0)

    def is_behind(report: Path) -> bool:
        return report.exists() and report.stat().st_mtime_ns <= changed_at

    if is_behind(home.health_report):
        write_report(dataset)
    if dataset.project_file and is_behind(Home(home.root.parent).health_report):
        write_project_report(open_project(dataset.project_file, home.root.parent))


def _write(page: str, out: Path) -> Path:
    out = out.expanduser().absolute()
    target = out.resolve()
    partial = target.parent / f".{uuid4().hex}.part"
    try:
        if target.exists() and not target.is_file():
            raise OSError(0, "it is not a plain file")
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            partial.write_bytes(page.encode())
            partial.replace(target)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise UsageError(f"Could not write {out}: {error.strerror}. Give --out another file.") from None
    return out
