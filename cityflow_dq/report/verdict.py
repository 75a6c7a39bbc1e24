"""The top of the report: a headline, and each thing that a person should know or do."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from cityflow_dq.days import days_between
from cityflow_dq.pipeline.status import DatasetStatus
from cityflow_dq.report.facts import DayFacts, Facts
from cityflow_dq.report.wording import spans
from cityflow_dq.results import Day
from cityflow_dq.wording import counted

_DAYS_SHOWN = 3


@dataclass(frozen=True)
class Notice:
    look: str  # its icon and colour
    text: str
    headline: str | None = None  # for the whole report, if no notice before it has one
    day: DayFacts | None = None  # whose worst result follows the text
    command: str | None = None


def notices_of(status: DatasetStatus, facts: Facts, command: Callable[..., str]) -> list[Notice]:
    """List the notices, most urgent first. At least one has a headline."""
    stale = {each.day: "; ".join(each.reasons) for each in facts.with_status("stale")}
    rollbacks = {day: each.state.rollback for day, each in facts.days.items() if each.state.rollback}
    withdrawn = {day: rollback.reason for day, rollback in rollbacks.items() if rollback.withdrawn}
    notices = [
        *_blocked(facts, command),
        *_about("warn", "behind at the destination", status.behind, command("run")),
        *_about("withdrawn", "withdrawn", withdrawn),
        *_about("stale", "stale", stale, command("run")),
        *_about("missing", "missing", facts.missing, command("run")),
        *_latest(facts, command),
        *_freshness(status),
        *_about("not_evaluated", "not in the source", dict.fromkeys(_gaps(status), "")),
        *_about_rows(facts, command),
        *(Notice("info", note) for note in status.notes[-10:]),
    ]
    return sorted(notices, key=lambda each: {"pass": 1, "info": 2}.get(each.look, 0))


def _subject(days: list[Day]) -> str:
    return (
        "The table is"
        if days == [None]
        else f"{counted(len(days), 'day')} {'is' if len(days) == 1 else 'are'}"
    )


def _about(look: str, word: str, reasons: dict[Day, str], command: str | None = None) -> Iterator[Notice]:
    """Make one notice for some days in the same state, if there are any."""
    if days := list(reasons):
        headline = f"{_subject(days)} {word}"
        why = "; ".join(list(dict.fromkeys(filter(None, reversed(reasons.values()))))[:2]).rstrip(".")
        which = f": {spans(days)}" if days != [None] else ""
        yield Notice(look, f"{headline}{which}{f' ({why})' if why else ''}.", headline, command=command)


def _blocked(facts: Facts, command: Callable[..., str]) -> Iterator[Notice]:
    blocked = facts.with_status("blocked")
    headline = f"{_subject([each.day for each in blocked])} blocked"
    for each in blocked[::-1][:_DAYS_SHOWN]:
        kept = ", and readers still get its earlier build" if each.state.left_behind else ""
        yield Notice("fail", f"is blocked{kept}.", headline, each, command("explain", each.day))
    if earlier := [each.day for each in blocked[:-_DAYS_SHOWN]]:
        yield Notice("fail", f"Blocked too: {spans(earlier)}.")


def _latest(facts: Facts, command: Callable[..., str]) -> Iterator[Notice]:
    if not facts.days:
        headline = "Nothing has been checked yet"
        yield Notice("not_evaluated", f"{headline}.", headline, command=command("run"))
        return
    latest = list(facts.days.values())[-1]
    subject, explain = "The latest day" if latest.day else "The table", command("explain", latest.day)
    if latest.look == "warn":
        headline = f"{subject} has {counted(len(latest.state.warnings), 'warning')}"
        yield Notice("warn", "was published with warnings.", headline, latest, explain)
    elif latest.look == "waived":
        yield Notice("waived", "was published under a waiver.", f"{subject} needed a waiver", latest, explain)
    elif latest.look == "pass":
        headline = "The data is healthy" if latest.day else "The table passed"
        yield Notice("pass", "passed every check that was evaluated.", headline, latest)


def _freshness(status: DatasetStatus) -> Iterator[Notice]:
    fresh = status.freshness
    if fresh.status != "not_evaluated":
        look = "info" if fresh.backfill else fresh.status
        yield Notice(look, f"Freshness: {fresh.message}.", "New data is overdue" if look == "warn" else None)


def _gaps(status: DatasetStatus) -> list[Day]:
    """List the days between the first and the last that should have rows, but that no file covers."""
    known = {plan.day for plan in status.plans if plan.day}
    between = days_between(min(known), max(known)) if known else []
    return [day for day in between if day not in known and not status.dataset.contract.may_be_empty(day)]


def _about_rows(facts: Facts, command: Callable[..., str]) -> Iterator[Notice]:
    if waiting := sum(each.awaiting_review for each in facts.days.values()):
        text = f"{counted(waiting, 'quarantined row')} {'is' if waiting == 1 else 'are'} awaiting review."
        yield Notice("info", text, command=command("review", "export", "--out", "review.csv"))
    if repaired := sum(each.repaired_cells for each in facts.days.values()):
        text = f"{counted(repaired, 'cell')} {'was' if repaired == 1 else 'were'} repaired."
        yield Notice("info", text, command=command("sql", "FROM repairs"))
    if lapsed := {day: len(each.reviewed.lapsed) for day, each in facts.days.items() if each.reviewed.lapsed}:
        text = f"{counted(sum(lapsed.values()), 'decision')} lapsed, since the source changed the row"
        yield Notice(
            "info", f"{text}: {spans(lapsed) or 'the table'}.", command=command("sql", "FROM decisions")
        )
