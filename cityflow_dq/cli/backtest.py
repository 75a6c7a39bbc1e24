"""`backtest`: what a changed contract would have done."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from datetime import date

from cityflow_dq.cli import output
from cityflow_dq.contract import load_contract
from cityflow_dq.pipeline.backtest import Backtest, backtest
from cityflow_dq.pipeline.dataset import Dataset, given_lookups

_LISTED_DAYS = 20


def backtest_and_show(
    dataset: Dataset, changed: str, lookups: Mapping[str, str], days: list[date] | None, as_json: bool
) -> None:
    contract = load_contract(changed)
    dataset = replace(dataset, lookups={**dataset.lookups, **given_lookups(contract, lookups)})
    with output.progress() as on_progress:
        outcome = backtest(dataset, contract, days, on_progress)
    if as_json:
        output.print_json(outcome.model_dump(mode="json"))
        return
    output.say(
        f"Replayed {output.counted(len(outcome.days), 'day')} under {changed}. Nothing was written.", "bold"
    )
    output.say(
        f"Rows released from quarantine: {outcome.released:,}. Newly quarantined: {outcome.newly_quarantined:,}."
    )
    output.say(f"Days that would flip: {len(outcome.flipped):,}.")
    for day in [day for day in outcome.days if day.before != day.after][:_LISTED_DAYS]:
        causes = [name for name, flip in day.checks.items() if "fail" in (flip.before, flip.after)]
        output.say(f"  {day.day or 'the table'}: {day.before} -> {day.after} ({', '.join(causes)})")
    _show_tables(outcome)
    for skipped, why in list(outcome.skipped.items())[:_LISTED_DAYS]:
        output.say(f"Skipped {skipped}: {why}", "dim")


def _show_tables(outcome: Backtest) -> None:
    flips = Counter(
        (name, flip.before, flip.after) for day in outcome.days for name, flip in day.checks.items()
    )
    if flips:
        output.say()
        rows = (
            [name, output.status(before or "absent"), output.status(after or "absent"), f"{count:,}"]
            for (name, before, after), count in sorted(flips.items(), key=lambda item: item[0][0])
        )
        output.table(["check", "was", "would be", "days"], rows, numbers=["days"])
    if names := list(outcome.totals_before | outcome.totals_after):
        output.say()
        numbers = ["was", "would be", "change"]
        pairs = [
            (name, outcome.totals_before.get(name, 0), outcome.totals_after.get(name, 0)) for name in names
        ]
        totals = (
            [
                name,
                f"{old:,.15g}",
                f"{new:,.15g}",
                f"{round(new - old, 6):+,.15g}" + (f" ({new / old - 1:+.1%})" if old else ""),
            ]
            for name, old, new in pairs
        )
        output.table(["published summary", *numbers], totals, numbers=numbers)
