"""`check`: judge files as one batch."""

import shutil
import sys
from glob import glob
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import get_args

from cityflow_dq.api import check
from cityflow_dq.authoring.lint import key_of_check, own_line
from cityflow_dq.checks.base import Dimension
from cityflow_dq.checks.history import HistoryCheck
from cityflow_dq.cli import output
from cityflow_dq.cli.formats import Level, Remark, Section, print_sections
from cityflow_dq.cli.options import Options
from cityflow_dq.contract import Contract, load_contract
from cityflow_dq.contract.document import Document
from cityflow_dq.contract.load import read_documents
from cityflow_dq.defaults import DEFAULT_HOME
from cityflow_dq.engine.judge import percent
from cityflow_dq.pipeline.dataset import Dataset, remembered, remembered_contract
from cityflow_dq.pipeline.lookups import published_lookups
from cityflow_dq.pipeline.upstream import read_upstream
from cityflow_dq.results import Report, Result
from cityflow_dq.sql import connect
from cityflow_dq.store.home import Home
from cityflow_dq.store.index import Index

_LEVELS: dict[str, Level] = {
    "fail": "error",
    "warn": "warning",
    "waived": "notice",
    "not_evaluated": "skipped",
}


def check_and_show(files: list[Path], options: Options, format_: str) -> int:
    home = Home.at(options.home or DEFAULT_HOME)
    if options.name or options.project_file or (not options.contract and remembered(home).project):
        dataset = options.dataset()
    else:  # not opened, since the home may hold another table than these files
        place = options.contract or remembered_contract(home)
        dataset = Dataset(home, load_contract(place), lookups=remembered(home).lookups, contract_place=place)
    contract = dataset.contract
    with TemporaryDirectory(prefix="cityflow-") as folder:
        lookups = _at_hand(dataset, Path(folder)) | options.lookup_places
        paths = [
            _standard_input(Path(folder)) if file == Path("-") else file for file in dict.fromkeys(files)
        ]
        report = check(paths, contract, lookups=lookups)
    if format_ == "json":
        output.print_json(report.model_dump(mode="json"))
    elif format_ == "text":
        _show(contract, report)
    else:
        print_sections([_section(contract, read_documents(str(dataset.contract_place)), report)], format_)
    return int(report.status == "blocked")


def _standard_input(folder: Path) -> Path:
    """Save standard input as a file, since Parquet and workbooks cannot be read as a stream."""
    with (saved := folder / "stdin").open("wb") as file:
        shutil.copyfileobj(sys.stdin.buffer, file)
    return saved


def _at_hand(dataset: Dataset, folder: Path) -> dict[str, str]:
    """Find the lookups that are on this machine: where the dataset says, or else as its home has published them."""
    places = [*published_lookups(dataset).items(), *dataset.lookups.items()]
    for name, other in dataset.upstream.items():
        if any(other.contract.clean in state.files for state in Index(other.home).states().values()):
            with connect(folder / "spill") as con:
                places.append((name, str(read_upstream(con, dataset, name, folder).path)))
        elif source := other.source or other.contract.source.place:  # it stands in until there are clean rows
            places.append((name, source))
    # A glob is at hand if it matches something.
    found = ((name, str(at)) for name, at in places if Path(at).exists() or glob(str(at)))  # noqa: PTH207
    return {name: place for name, place in found if name in dataset.contract.lookups}


def _shown(contract: Contract, report: Report) -> list[Result]:
    """Leave out the results that a batch can never have."""
    shown = [
        each for each in report.results if not isinstance(contract.all_checks.get(each.name), HistoryCheck)
    ]
    return [each for each in shown if report.total_rows or each.status != "not_evaluated"]


def _verdict(report: Report) -> str:
    counts = f"{output.counted(report.total_rows, 'row')}: {report.rows_passed:,} clean, "
    counts += f"{report.rows_failed_any_check:,} quarantined"
    counts += (
        f", {output.counted(report.repaired_cells, 'cell')} repaired. " if report.repaired_cells else ". "
    )
    failed = ", ".join(each.name for each in report.with_status("fail"))
    return (counts if report.total_rows else "") + (f"Blocked by {failed}." if failed else "Passed.")


def _section(contract: Contract, documents: list[Document], report: Report) -> Section:
    remarks = []
    for result in _shown(contract, report):
        level = _LEVELS.get(result.status, "notice" if result.failing_rows else "passed")
        place = own_line(documents, key_of_check(contract, result.name))
        remarks.append(Remark(level, result.status.replace("_", " "), result.name, result.message, place))
    notes = "".join(f" Note: {note}" for note in dict.fromkeys(report.notes))
    return Section(f"check {contract.name}", _verdict(report) + notes, remarks)


def _show(contract: Contract, report: Report) -> None:
    shown = sorted(_shown(contract, report), key=lambda each: get_args(Dimension).index(each.dimension))
    repaired = any(each.before_repair not in (None, each.failing_rows) for each in shown)
    numbers = [*(["before repair"] if repaired else []), "failing", "of", "share"]
    firsts = {each.dimension: each.name for each in reversed(shown)}
    rows = (_cells(each, firsts[each.dimension] == each.name, repaired) for each in shown)
    output.table(["dimension", "check", "result", *numbers, "limit"], rows, numbers=numbers)
    output.say()
    for result in shown:
        if result.status in ("fail", "warn", "waived") or "lookup" in result.message:
            parts = ", ".join(f"{name} {count:,}" for name, count in result.parts.items())
            line = f"{result.status.replace('_', ' ')}  {result.name}: {result.message}"
            output.say(line + (f" (by part: {parts})" if parts else ""))
    output.notes(report.notes)
    output.say(_verdict(report), "bold red" if report.status == "blocked" else "bold green")


def _cells(result: Result, names_dimension: bool, repaired: bool) -> list[object]:
    limits = (("warn", result.warn_above), ("fail", result.fail_above))
    limit = ", ".join(f"{word} > {above}" for word, above in limits if above is not None)
    counts = ["", "", ""]
    if result.status != "not_evaluated":
        counts = [f"{result.failing_rows:,}", f"{result.evaluated_rows:,}", percent(result.share or 0)]
    before = ["" if result.before_repair is None else f"{result.before_repair:,}"] if repaired else []
    dimension = result.dimension if names_dimension else ""
    return [dimension, result.name, output.status(result.status), *before, *counts, limit or "quarantines"]
