"""The health report: one HTML file that needs no network and no script."""

from pathlib import Path
from uuid import uuid4

from cityflow_dq.errors import UsageError
from cityflow_dq.pipeline.dataset import Dataset
from cityflow_dq.pipeline.project import Project, open_project
from cityflow_dq.places import absolute
from cityflow_dq.store import layout
from cityflow_dq.store.home import Home


def write_report(dataset: Dataset, out: Path | None = None) -> str:
    """Write the report on a dataset's status, by default into its home, and return its location."""
    from cityflow_dq.report.page import render_page

    with dataset.home.explaining_errors():
        return _write(render_page(dataset), dataset.home, out)


def write_project_report(project: Project, out: Path | None = None) -> str:
    """Write one report with an overview and every dataset, by default beside the datasets' homes."""
    from cityflow_dq.report.page import render_project_page

    with project.root.explaining_errors():
        return _write(render_project_page(project), project.root, out)


def refresh_saved_reports(dataset: Dataset) -> None:
    """Rewrite each saved report that shows the dataset and is older than the dataset's last change."""
    home = dataset.home

    def written_at(place: Home, key: str) -> int | None:
        """Return a file's time, or None if it is absent. In a bucket it is 0, so the report is always rewritten."""
        stat = place.store.stat(key)
        return (stat[1] or 0) if stat else None

    records = (layout.log_entry(home.state().entry), layout.LEDGERS, layout.STALE_MARKS, layout.RECEIPTS)
    changed_at = max(written_at(home, key) or 0 for key in records)

    def is_behind(place: Home) -> bool:
        saved_at = written_at(place, layout.HEALTH_REPORT)
        return saved_at is not None and saved_at <= changed_at

    if is_behind(home):
        write_report(dataset)
    if dataset.project_file and is_behind(home.parent):
        write_project_report(open_project(dataset.project_file, home.parent, skip_broken=True))


def _write(page: str, home: Home, out: Path | None) -> str:
    """Write a page so that it is never seen half-written."""
    if out is None:
        home.store.put(layout.HEALTH_REPORT, page.encode())
        return home.location(layout.HEALTH_REPORT)
    out = absolute(out)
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
    return str(out)
