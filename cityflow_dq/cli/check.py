"""`check`: check files or a table as one batch."""

import shutil
import sys
from dataclasses import replace
from glob import glob
from itertools import groupby
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import get_args

from cityflow_dq.api import check
from cityflow_dq.checks.base import Dimension
from cityflow_dq.cli import output
from cityflow_dq.cli.options import Options
from cityflow_dq.contract import Contract, load_contract
from cityflow_dq.contract.load import read_documents
from cityflow_dq.engine.judge import percent
from cityflow_dq.pipeline.dataset import Dataset, remembered, remembered_contract
from cityflow_dq.pipeline.lookups import published_lookups
from cityflow_dq.results import Report, Result
from cityflow_dq.sql import connect
from cityflow_dq.wording import counted


def check_and_show(options: Options, files: list[str], format_: str) -> int:
    dataset = _dataset(options)
    with TemporaryDirectory(prefix="cityflow-") as folder:
        if dataset.upstream:
            dataset = _with_upstream_files(dataset, Path(folder))
        paths = [_standard_input(Path(folder)) if file == "-" else file for file in dict.fromkeys(files)]
        report = check(paths, dataset.contract, lookups=_local_lookups(dataset) | options.lookup_places)
    if format_ == "json":
        output.print_json(report.model_dump(mode="json"))
    elif format_ == "text":
        _show_table(dataset.contract, report)
    else:
        _show_for_pull_request(dataset, report, format_)
    return int(report.status == "blocked")


def _dataset(options: Options) -> Dataset:
    home = options.opened_home
    is_in_project = not options.contract and (options.project_file or remembered(home).project)
    if options.dataset_name or options.project or is_in_project:
        return options.dataset
    # Opening the dataset would refuse a home that holds another table, which does not matter here.
    place = options.contract or remembered_contract(home)
    return Dataset(home, load_contract(place), lookups=remembered(home).lookups, contract_place=place)


def _standard_input(folder: Path) -> Path:
    """Save standard input as a file, since Parquet and workbooks cannot be read as a stream."""
    with (saved := folder / "stdin").open("wb") as file:
        shutil.copyfileobj(sys.stdin.buffer, file)
    return saved


def _with_upstream_files(dataset: Dataset, folder: Path) -> Dataset:
    """Point each lookup of another dataset at its clean rows, or at its source until there are any."""
    from cityflow_dq.pipeline.migration import open_home
    from cityflow_dq.pipeline.upstream import read_upstream

    places, lookups = dict(dataset.lookups), dict(dataset.contract.lookups)
    for name, other in dataset.upstream.items():
        theirs = other.contract
        if any(stored.serving(theirs.clean) for stored in open_home(other).state().among(None)):
            with connect(folder / "spill") as con:
                places[name] = str(read_upstream(con, dataset, name, folder).path)
        elif source := other.source or theirs.source.place:
            columns = {
                each: theirs.columns.get(each, column) for each, column in lookups[name].columns.items()
            }
            lookups[name] = lookups[name].model_copy(update={"columns": columns, "reading": theirs.reading})
            places[name] = source
    return replace(dataset, lookups=places, contract=dataset.contract.model_copy(update={"lookups": lookups}))


def _local_lookups(dataset: Dataset) -> dict[str, str]:
    """Find the lookups that are on this machine: where the dataset says, or else as its home published them."""
    places = {name: str(path) for name, path in published_lookups(dataset).items()}
    given = {name: at for name, at in dataset.lookups.items() if Path(at).exists() or glob(at)}  # noqa: PTH207
    return places | {name: place for name, place in given.items() if name in dataset.contract.lookups}


def _relevant_results(contract: Contract, report: Report) -> list[Result]:
    """Leave out the checks against history, and for an empty batch those that were not evaluated."""
    results = [each for each in report.results if each.name not in contract.history_checks]
    return [each for each in results if report.total_rows or each.status != "not_evaluated"]


def _summary(report: Report) -> str:
    counts = f"{counted(report.total_rows, 'row')}: {report.rows_passed:,} clean, "
    counts += f"{report.rows_failed_any_check:,} quarantined"
    counts += f", {counted(report.repaired_cells, 'cell')} repaired. " if report.repaired_cells else ". "
    failed = ", ".join(each.name for each in report.with_status("fail"))
    if report.status == "blocked" and not failed:
        return f"{counts}Blocked, since a check lacks its lookup. Give it with --lookup NAME=PLACE."
    return (counts if report.total_rows else "") + (f"Blocked by {failed}." if failed else "Passed.")


def _show_for_pull_request(dataset: Dataset, report: Report, format_: str) -> None:
    # Imported here, since a plain check has to start quickly.
    from cityflow_dq.authoring.lint import key_of_check, own_line
    from cityflow_dq.cli.formats import LEVELS, Remark, Section, print_sections

    contract, documents = dataset.contract, read_documents(str(dataset.contract_place))
    remarks = []
    for result in _relevant_results(contract, report):
        place = own_line(documents, key_of_check(contract, result.name))
        label = result.label.replace("_", " ")
        remarks.append(Remark(LEVELS.get(result.label, "notice"), label, result.name, result.message, place))
    notes = "".join(f" Note: {note}" for note in dict.fromkeys(report.notes))
    print_sections([Section(f"check {contract.name}", _summary(report) + notes, remarks)], format_)


def _show_table(contract: Contract, report: Report) -> None:
    shown = sorted(
        _relevant_results(contract, report), key=lambda each: get_args(Dimension).index(each.dimension)
    )
    has_repairs = any(each.before_repair not in (None, each.failing_rows) for each in shown)
    numbers = [*(["before repair"] if has_repairs else []), "failing", "of", "share"]
    rows = []
    for dimension, results in groupby(shown, lambda each: each.dimension):
        rows += [["" if n else dimension, *_cells(each, has_repairs)] for n, each in enumerate(results)]
    output.table(["dimension", "check", "result", *numbers, "limit"], rows, numbers=numbers)
    output.say()
    for result in shown:
        if result.status in ("fail", "warn", "waived") or result.missing_lookup:
            parts = ", ".join(f"{name} {count:,}" for name, count in result.parts.items())
            line = f"{result.status.replace('_', ' ')}  {result.name}: {result.message}"
            output.say(line + (f" (by part: {parts})" if parts else ""))
    output.notes(report.notes)
    output.say(_summary(report), "bold red" if report.status == "blocked" else "bold green")


def _cells(result: Result, has_repairs: bool) -> list[object]:
    limits = (("warn", result.warn_above), ("fail", result.fail_above))
    limit = ", ".join(f"{word} > {above}" for word, above in limits if above is not None)
    counts = ["", "", ""]
    if result.status != "not_evaluated":
        counts = [f"{result.failing_rows:,}", f"{result.evaluated_rows:,}", percent(result.share or 0)]
    before = ["" if result.before_repair is None else f"{result.before_repair:,}"] if has_repairs else []
    return [result.name, output.status(result.label), *before, *counts, limit or "quarantines"]
