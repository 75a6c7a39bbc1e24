"""The health report: one HTML file that needs no network and no script."""

from pathlib import Path
from uuid import uuid4

from cityflow_dq.errors import UsageError
from cityflow_dq.pipeline.dataset import Dataset
from cityflow_dq.store.commit import Workspace
from cityflow_dq.store.home import Home


def write_report(dataset: Dataset, out: Path | None = None) -> Path:
    """Write the report on what the home holds, by default into the home. It is never seen half-written."""
    from cityflow_dq.report.page import render_page

    if isinstance(dataset, Home):  # the former call, until its callers have moved
        dataset, out = Dataset(dataset, out), None
    home, contract = dataset.home, dataset.contract
    with home.explaining_errors():
        page = render_page(home, contract)
        if out is None:
            with Workspace(home) as workspace, workspace.commit() as commit:
                commit.write(page, home.health_report)
            return home.health_report
    out = out.expanduser().absolute()
    try:
        _replace(out.resolve(), page)
    except OSError as error:
        raise UsageError(f"Could not write {out}: {error.strerror}. Give --out another file.") from None
    return out


def _replace(target: Path, text: str) -> None:
    if target.exists() and not target.is_file():
        raise OSError(0, "it is not a plain file")
    target.parent.mkdir(parents=True, exist_ok=True)
    partial = target.with_name(f".{uuid4().hex}.part")
    try:
        partial.write_bytes(text.encode())
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)
