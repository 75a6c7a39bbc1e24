"""One message for all that a route is owed."""

import os
import re
import shlex
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import date
from subprocess import list2cmdline

from cityflow_dq.alerts.outbox import Event, Outbox
from cityflow_dq.contract import builtin
from cityflow_dq.days import stretches
from cityflow_dq.results import Day, Result
from cityflow_dq.store.home import Home

LENGTHS = (3500, 1800, 900)  # of the bodies on offer; each service gets the longest that it takes
# Look-alikes for what chat services read as a mention, a link or markup, even in plain text.
_INERT = str.maketrans(
    "@<>&[]*~`|\\#", "\uff20\uff1c\uff1e\uff06\uff3b\uff3d\uff0a\uff5e\uff40\uff5c\uff3c\uff03"
)
_LINK = re.compile(r":(?=//)|(?<=www)\.", re.IGNORECASE)


@dataclass(frozen=True)
class Message:
    title: str
    bodies: list[str]  # longest first
    tone: str  # Apprise's notification type


def inert(text: str, length: int = 300) -> str:
    """One bounded line in which text from the data cannot mention, link or format anything."""
    line = " ".join("".join(each if each.isprintable() else " " for each in text[: 2 * length]).split())
    line = _LINK.sub(lambda match: f"({match[0]})", line.translate(_INERT))
    return line if len(line) <= length else line[: length - 1] + "…"


def compose(dataset: str, home: Home, outbox: Outbox) -> Message:
    by_check: dict[str, list[Event]] = {}
    for event in outbox.waiting:
        by_check.setdefault(event.result.name, []).append(event)
    stories = sorted(by_check.values(), key=lambda events: _urgency(_lead(events)), reverse=True)
    lead = _lead(stories[0])
    path = list2cmdline([str(home.root)]) if os.name == "nt" else shlex.quote(str(home.root))
    option = f"--home {path}"
    blocked = [day for each in outbox.waiting if _blocks(each) for day in (each.day, *each.continued)]
    opening = [f"Blocked: {_days(blocked)}"] if len(set(blocked)) > 1 else []
    more = f", and {len(stories) - 1:,} more {'check' if len(stories) == 2 else 'checks'}" * (
        len(stories) > 1
    )
    bodies = [
        _fit([*opening, *(_story(each, outbox, option, length // 9) for each in stories)], length, option)
        for length in LENGTHS
    ]
    tone = {"fail": "failure", "warn": "warning", "pass": "success"}.get(lead.result.status, "info")
    return Message(f"{dataset}: {_headline(lead)}{more}", bodies, tone)


def _blocks(event: Event) -> bool:
    return event.is_build and event.result.status == "fail"


def _urgency(event: Event) -> tuple[int, date]:
    return ("pass", "waived", "warn", "fail").index(event.result.status), event.day or date.min


def _lead(events: Sequence[Event]) -> Event:
    """The worst, and of those the latest."""
    return max(reversed(events), key=_urgency)


def _headline(event: Event) -> str:
    name, status = event.result.name, event.result.status
    if name == builtin.FRESHNESS:
        return "new data is overdue" if event.kind == "new" else "the data is fresh again"
    when = f" on {event.day}" if event.day else ""
    verb = "warns" if status == "warn" else "fails"
    what = {
        "new": verb,
        "worse": f"is worse and {verb}",
        "eased": "only warns now",
        "waived": "is waived",
        "recovered": "recovered",
    }[event.kind]
    return f"{name} {what}{when}{' (rebuilt)' if event.rebuilt and event.is_build and event.day else ''}"


def _story(events: Sequence[Event], outbox: Outbox, home_option: str, width: int) -> str:
    lead = _lead(events)
    result, is_freshness = lead.result, lead.result.name == builtin.FRESHNESS
    label = "BLOCKED" if _blocks(lead) else {"pass": "OK"}.get(result.status, result.status.upper())
    facts = {
        "Result": inert(result.message, width),
        "Limit": None if is_freshness or result.status == "pass" else _limit(result),
        "Usual": lead.usual,
        "Why": result.finding and inert(result.finding, width),
        "Waiver": result.waiver and inert(result.waiver, width),
        "Not published": ", ".join(result.stops) if _blocks(lead) else None,
        **_other_days(events, lead, outbox),
    }
    command = "status" if is_freshness else f"explain {lead.day or ''} {result.name}".replace("  ", " ")
    lines = [f"{key}: {value}" for key, value in facts.items() if value]
    return "\n".join([f"{label}: {_headline(lead)}", *lines, f"Next: cityflow-dq {command} {home_option}"])


def _limit(result: Result) -> str | None:
    if result.error or (result.expected is not None and result.evaluated_rows == 1):
        return None  # its message gives the usual range, which is its limit
    limits = (("warns", result.warn_above), ("blocks", result.fail_above))
    rules = ", ".join(f"{verb} above {limit}" for verb, limit in limits if limit is not None)
    return (
        f"{result.failing_rows:,} of {result.evaluated_rows:,} {result.unit} fail; it {rules}"
        if rules
        else None
    )


def _other_days(events: Sequence[Event], lead: Event, outbox: Outbox) -> dict[str, str]:
    def days_with(*statuses: str) -> set[Day]:
        found = {
            day for each in events if each.result.status in statuses for day in (each.day, *each.continued)
        }
        return found - {lead.day}

    name, troubled = lead.result.name, days_with("warn", "fail")
    standing = {each.day: each.troubles[name].status for each in outbox.days if name in each.troubles}
    recovered = [each.day for each in events if each is not lead and each.kind == "recovered"]
    found = {
        "Also on": _days(troubled),
        "Waived on": _days(days_with("waived")),
        "Passed again on": _days(recovered) or ("another build" if recovered else ""),
    }
    if lead.result.status == "pass":  # one day's recovery does not mend the others
        found["Still failing on"] = _days(day for day, status in standing.items() if status == "fail")
        later = (
            day for day, status in standing.items() if status == "warn" and day and day > (lead.day or day)
        )
        found["Still warning on"] = _days(later)
    return found


def _days(days: Iterable[Day]) -> str:
    """The latest few stretches, and how many days there are in all."""
    dated = {day for day in days if day}
    spans = [str(first) if first == last else f"{first} to {last}" for first, last in stretches(dated)]
    return ", ".join(spans) if len(spans) <= 3 else f"{len(dated):,} days, lastly {', '.join(spans[-3:])}"


def _fit(paragraphs: list[str], length: int, home_option: str) -> str:
    """Whole paragraphs while they fit, then only their first lines, then a count."""
    if len(whole := "\n\n".join(paragraphs)) <= length:
        return whole
    closing = f"See them all: cityflow-dq report {home_option}"
    room, kept = length - len(closing) - 30, [paragraphs[0]]
    brief = [each.partition("\n")[0] for each in paragraphs[1:]]
    room -= len(kept[0])
    for paragraph in paragraphs[1:]:
        if room - len(paragraph) < min(length // 4, sum(map(len, brief[1:]))) + 2:
            break
        kept.append(paragraph)
        room -= len(paragraph) + 2
        del brief[0]
    lines = []
    while brief and (room := room - len(brief[0]) - 1) >= 0:
        lines.append(brief.pop(0))
    lines += [f"And {len(brief):,} more."] * bool(brief)
    return "\n\n".join([*kept, "\n".join([*lines, closing])])[:length]
