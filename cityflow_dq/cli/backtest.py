"""`backtest`: what a changed contract would have done."""

from collections import Counter
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from cityflow_dq.authoring.lint import earlier_contracts, key_of_check, load_earlier, own_line
from cityflow_dq.cli import output
from cityflow_dq.cli.formats import Level, Remark, Section, print_sections
from cityflow_dq.cli.options import Options
from cityflow_dq.contract import Contract, load_contract
from cityflow_dq.contract.load import read_documents
from cityflow_dq.errors import UsageError
from cityflow_dq.pipeline.backtest import Backtest, DayBacktest, backtest, backtest_from_source, with_contract
from cityflow_dq.pipeline.dataset import Dataset, given_lookups
from cityflow_dq.pipeline.periods import chosen_partitions
from cityflow_dq.pipeline.project import lookup_columns
from cityflow_dq.results import add_totals
from cityflow_dq.wording import counted

_MOST_LISTED = 20  # partitions that flip or were skipped; --json lists them all


def replay(
    options: Options, changed: str, earlier: str | None, start: str | None, end: str | None
) -> tuple[Contract, Backtest]:
    """Replay the home's partitions under the changed contract, and return that contract and the outcome.

    With an `earlier` contract, both contracts are run on the source instead.
    """
    lookups = options.lookup_places
    with TemporaryDirectory(prefix="cityflow-") as folder, output.progress() as on_progress:
        if earlier and not (options.project or options.dataset_name):
            # The default home may hold another table than --source, so use an empty one.
            home = options.home or (str(Path(folder, "none")) if options.source else None)
            options = replace(options, contract=changed, home=home)
        stored = replace(options, lookups=None).dataset
        project = stored.project_file
        contract = load_contract(changed, lookup_columns=lookup_columns(project) if project else None)
        dataset = with_contract(stored, contract, lookups)
        partitions = chosen_partitions(stored, start, end)
        if earlier:
            stored = with_contract(stored, _earlier_contract(stored, earlier, changed), lookups)
        # Refuse a lookup that neither contract has.
        new_lookups = {name: place for name, place in lookups.items() if name not in stored.contract.lookups}
        given_lookups(dataset.contract, new_lookups)
        if earlier:
            return contract, backtest_from_source(stored, dataset, Path(folder), partitions, on_progress)
        return contract, backtest(stored, dataset, partitions, on_progress)


def _earlier_contract(dataset: Dataset, earlier: str, changed: str) -> Contract:
    if dataset.name is None:
        return load_earlier(earlier, None, changed, None)
    places, its_project = earlier_contracts(earlier, dataset.name)
    if dataset.name not in places:
        raise UsageError(f"{earlier} has no dataset {dataset.name}, so there is nothing to compare with.")
    return load_earlier(places[dataset.name], its_project, changed, dataset.project_file)


def show_backtest(
    changed: str, contract: Contract, outcome: Backtest, format_: str, *, fails_on_flip: bool
) -> int:
    """Print the outcome, and return the exit status."""
    noun = contract.partition
    if fails_on_flip and not outcome.days:
        raise UsageError(f"No {noun} could be replayed: {next(iter(outcome.skipped.values()))}")
    summary = [
        f"Replayed {counted(len(outcome.days), noun)} under {changed}. Nothing was written.",
        f"Rows released from quarantine: {outcome.released:,}. Newly quarantined: {outcome.newly_quarantined:,}.",
        f"{noun.capitalize()}s that would flip: {len(outcome.flipped):,}.",
    ]
    if format_ == "json":
        output.print_json(outcome.model_dump(mode="json"))
    elif format_ == "text":
        _show_text(summary, outcome, noun)
    else:
        remarks = _remarks(changed, contract, outcome, "error" if fails_on_flip else "warning")
        if format_ == "junit":  # a test report also lists what went well
            steady = (day for day in outcome.days if day.before == day.after)
            remarks += [Remark("passed", "same", day.partition or "the table", day.after) for day in steady]
        print_sections([Section(f"backtest {contract.name}", " ".join(summary), remarks)], format_)
    return int(bool(fails_on_flip and outcome.flipped))


def _causes(day: DayBacktest) -> list[str]:
    """Name the checks that would begin or cease to fail."""
    return [name for name, flip in day.checks.items() if "fail" in (flip.before, flip.after)]


def _flipped_checks(outcome: Backtest) -> list[tuple[str, str, str, int]]:
    """List each check with its status before and after, and the number of partitions on which it changes so."""
    flips = Counter(
        (name, flip.before or "absent", flip.after or "absent")
        for day in outcome.days
        for name, flip in day.checks.items()
    )
    return [(*flip, days) for flip, days in sorted(flips.items())]


def _totals(outcome: Backtest) -> list[list[str]]:
    """List each measure of the published summaries with its total before and after, and the change."""
    rows = []
    for name in outcome.totals_before | outcome.totals_after:
        old, new = outcome.totals_before.get(name, 0.0), outcome.totals_after.get(name, 0.0)
        share = f" ({float(new) / float(old) - 1:+.1%})" if old else ""
        change = output.total(add_totals(new, old, -1), "+")
        rows.append([name, output.total(old), output.total(new), change + share])
    return rows


def _show_text(summary: list[str], outcome: Backtest, noun: str) -> None:
    output.say(summary[0], "bold")
    output.say("\n".join(summary[1:]))
    for day in [day for day in outcome.days if day.before != day.after][:_MOST_LISTED]:
        causes = ", ".join(_causes(day))
        output.say(f"  {day.partition or 'the table'}: {day.before} -> {day.after} ({causes})")
    if flips := _flipped_checks(outcome):
        output.say()
        rows = ([name, output.status(old), output.status(new), f"{days:,}"] for name, old, new, days in flips)
        output.table(["check", "was", "would be", f"{noun}s"], rows, numbers=[f"{noun}s"])
    if totals := _totals(outcome):
        output.say()
        numbers = ["was", "would be", "change"]
        output.table(["published summary", *numbers], totals, numbers=numbers)
    for skipped, why in list(outcome.skipped.items())[:_MOST_LISTED]:
        output.say(f"Skipped {skipped}: {why}", "dim")


def _remarks(changed: str, contract: Contract, outcome: Backtest, flip_level: Level) -> list[Remark]:
    documents = read_documents(changed)
    remarks = []
    for day in (day for day in outcome.days if day.before != day.after):
        causes = _causes(day)
        place = own_line(documents, key_of_check(contract, causes[0]) if causes else ())
        message = f"was {day.before}, and would be {day.after} ({', '.join(causes)})"
        remarks.append(Remark(flip_level, "flip", day.partition or "the table", message, place))
    for name, old, new, days in _flipped_checks(outcome):
        message = f"was {old}, and would be {new}, on {counted(days, contract.partition)}".replace("_", " ")
        place = own_line(documents, key_of_check(contract, name))
        remarks.append(Remark("notice", "check", name, message, place))
    for name, old, new, change in (row for row in _totals(outcome) if row[1] != row[2]):
        message = f"was {old}, and would be {new}: {change}"
        remarks.append(Remark("notice", "total", name, message, own_line(documents, ("summaries",))))
    return remarks + [Remark("skipped", "skipped", day, why) for day, why in outcome.skipped.items()]
