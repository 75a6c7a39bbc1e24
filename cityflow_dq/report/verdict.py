"""The top of the report: a headline, and each thing that a person should know or do."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from cityflow_dq.delivery.destinations.follower import behind
from cityflow_dq.partitions import WHOLE_TABLE, Grain, Partition
from cityflow_dq.pipeline.status import DatasetStatus
from cityflow_dq.report.facts import DayFacts, Facts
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
    rollbacks = {day: each.stored.hold for day, each in facts.days.items() if each.stored.hold}
    withdrawn = {day: rollback.reason for day, rollback in rollbacks.items() if rollback.withdrawn}
    grain = status.dataset.contract.grain
    notices = [
        *_blocked(grain, facts, command),
        *_about(
            grain,
            "warn",
            "behind at the destination",
            behind(status.dataset, status.state.among(None)),
            command("run"),
        ),
        *_about(grain, "withdrawn", "withdrawn", withdrawn),
        *_waiting(facts, command),
        *_about(grain, "stale", "stale", stale, command("run")),
        *_about(grain, "missing", "missing", facts.missing, command("run")),
        *_latest(facts, command),
        *_freshness(status),
        *_about(grain, "not_evaluated", "not in the source", {plan.partition: "" for plan in status.gaps}),
        *_about_rows(grain, facts, command),
        *(Notice("info", note) for note in status.notes[-10:]),
    ]
    return sorted(notices, key=lambda each: {"pass": 1, "info": 2}.get(each.look, 0))


def _subject(grain: Grain, days: list[Partition]) -> str:
    return (
        "The table is"
        if days == [WHOLE_TABLE]
        else f"{counted(len(days), grain.length)} {'is' if len(days) == 1 else 'are'}"
    )


def _about(
    grain: Grain, look: str, word: str, reasons: dict[Partition, str], command: str | None = None
) -> Iterator[Notice]:
    """Make one notice for some days in the same state, if there are any."""
    if days := list(reasons):
        headline = f"{_subject(grain, days)} {word}"
        why = "; ".join(list(dict.fromkeys(filter(None, reversed(reasons.values()))))[:2]).rstrip(".")
        which = f": {grain.describe_latest(days)}" if days != [WHOLE_TABLE] else ""
        yield Notice(look, f"{headline}{which}{f' ({why})' if why else ''}.", headline, command=command)


def _blocked(grain: Grain, facts: Facts, command: Callable[..., str]) -> Iterator[Notice]:
    blocked = facts.with_status("blocked")
    headline = f"{_subject(grain, [each.day for each in blocked])} blocked"
    for each in blocked[::-1][:_DAYS_SHOWN]:
        kept = ", and readers still get its earlier build" if each.stored.pointer.left_behind else ""
        yield Notice("fail", f"is blocked{kept}.", headline, each, command("explain", each.day))
    if earlier := [each.day for each in blocked[:-_DAYS_SHOWN]]:
        yield Notice("fail", f"Blocked too: {grain.describe_latest(earlier)}.")


def _latest(facts: Facts, command: Callable[..., str]) -> Iterator[Notice]:
    if not facts.days:
        headline = "Nothing has been checked yet"
        yield Notice("not_evaluated", f"{headline}.", headline, command=command("run"))
        return
    latest = list(facts.days.values())[-1]
    subject, explain = "The latest day" if latest.day else "The table", command("explain", latest.day)
    if latest.look == "warn":
        headline = f"{subject} has {counted(len(latest.stored.warnings), 'warning')}"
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


def _waiting(facts: Facts, command: Callable[..., str]) -> Iterator[Notice]:
    for each in facts.days.values():
        if build := each.stored.waiting:
            text = f"{each.day or 'The table'} is held, and {build.as_waiting()}."
            yield Notice(
                "warn",
                text,
                "A newer build is waiting",
                command=command("release", each.day, "--reason", "WHY"),
            )


def _about_rows(grain: Grain, facts: Facts, command: Callable[..., str]) -> Iterator[Notice]:
    if waiting := sum(each.awaiting_review for each in facts.days.values()):
        text = f"{counted(waiting, 'quarantined row')} {'is' if waiting == 1 else 'are'} awaiting review."
        yield Notice("info", text, command=command("review", "export", "--out", "review.csv"))
    if repaired := sum(each.repaired_cells for each in facts.days.values()):
        text = f"{counted(repaired, 'cell')} {'was' if repaired == 1 else 'were'} repaired."
        yield Notice("info", text, command=command("sql", "FROM repairs"))
    if lapsed := {day: len(each.reviewed.lapsed) for day, each in facts.days.items() if each.reviewed.lapsed}:
        text = f"{counted(sum(lapsed.values()), 'decision')} lapsed, since the source changed the row"
        yield Notice(
            "info",
            f"{text}: {grain.describe_latest(lapsed) or 'the table'}.",
            command=command("sql", "FROM decisions"),
        )
