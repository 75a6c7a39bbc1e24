"""One message for all that a route is owed."""

import re
from collections.abc import Callable, Sequence

from cityflow_dq.contract import builtin
from cityflow_dq.delivery.alerts.delivery import Message, Topic
from cityflow_dq.delivery.alerts.outbox import Event, HoldNews, Outbox, RolledBack
from cityflow_dq.engine.judge import share
from cityflow_dq.partitions import Grain, Partition
from cityflow_dq.pipeline.commands import commands_for
from cityflow_dq.pipeline.dataset import Dataset
from cityflow_dq.results import Finding, Result
from cityflow_dq.wording import counted

LENGTHS = (3500, 1800, 900)  # of the bodies on offer; each service gets the longest that it takes
_NARROW = 100  # a paragraph whose lines are cut to this has room only for the result
# Look-alikes for what chat services read as a mention, a link or markup, even in plain text.
_INERT = str.maketrans(
    "@<>&[]*~`|\\#", "\uff20\uff1c\uff1e\uff06\uff3b\uff3d\uff0a\uff5e\uff40\uff5c\uff3c\uff03"
)
_LINK = re.compile(r":(?=//)|(?<=www)\.", re.IGNORECASE)


def inert(text: str, length: int = 300) -> str:
    """Make one bounded line in which text from the data cannot mention, link or format anything."""
    line = " ".join("".join(each if each.isprintable() else " " for each in text[: 2 * length]).split())
    line = _LINK.sub(lambda match: f"({match[0]})", line.translate(_INERT))
    return line if len(line) <= length else line[: length - 1] + "…"


def compose(dataset: Dataset, outbox: Outbox) -> Message:
    """Write one message of all that waits: rollbacks first, then a paragraph for each check, worst first."""
    by_check: dict[str, list[Event]] = {}
    for event in outbox.waiting:
        by_check.setdefault(event.result.name, []).append(event)
    stories = sorted(by_check.values(), key=lambda events: _urgency(_lead(events)), reverse=True)
    blocked = [day for each in outbox.waiting if _blocks(each) for day in (each.partition, *each.continued)]
    grain, command, bodies = dataset.contract.grain, commands_for(dataset), []
    for length in LENGTHS:
        paragraphs = [f"Blocked: {grain.describe_latest(blocked)}"] if len(set(blocked)) > 1 else []
        paragraphs += [_rollback_story(each, command, length // 9) for each in outbox.rollbacks]
        paragraphs += [_hold_story(each, command, length // 9) for each in outbox.holds]
        paragraphs += [_story(each, outbox, grain, command, length // 9) for each in stories]
        bodies.append(_fit(paragraphs, length, f"See them all: {command('report')}"))
    headlines = [_rollback_headline(each) for each in outbox.rollbacks[-1:]]
    headlines += map(_hold_headline, outbox.holds[-1:])
    status = _lead(stories[0]).result.status if stories else None
    if stories:
        headlines.append(_headline(_lead(stories[0])))
    more = f", and {counted(len(stories) - 1, 'more check')}" if len(stories) > 1 else ""
    tone = "failure" if status == "fail" else "warning" if status == "warn" or outbox.rollbacks else None
    title = f"{dataset.contract.name}: {'; '.join(headlines)}{more}"
    topics = _topics(dataset.name or dataset.contract.name, stories, outbox, grain, command)
    return Message(title, bodies, tone or ("success" if status == "pass" else "info"), topics)


def _topics(
    dataset: str,
    stories: Sequence[Sequence[Event]],
    outbox: Outbox,
    grain: Grain,
    command: Callable[..., str],
) -> list[Topic]:
    """Give a topic for each rollback and check. A check's good news counts only if its newest day is well."""
    topics = [
        Topic(
            f"{dataset}/rollback/{each.partition}",
            dataset,
            _rollback_story(each, command, _NARROW),
            "warning",
        )
        for each in outbox.rollbacks
    ]
    topics += [
        Topic(
            f"{dataset}/rollback/{each.partition}",
            dataset,
            _hold_story(each, command, _NARROW),
            "success" if each.release else "warning",
        )
        for each in outbox.holds
    ]
    for events in stories:
        name, tone = (
            events[0].result.name,
            {"fail": "failure", "warn": "warning"}.get(_lead(events).result.status),
        )
        newest = next(
            (day.troubles.get(name) for day in reversed(outbox.days) if name not in day.unjudged), None
        )
        if tone or not newest or newest.status == "waived":
            body = _story(events, outbox, grain, command, _NARROW)
            topics.append(Topic(f"{dataset}/{name}", dataset, body, tone or "success"))
    return topics


def _rollback_headline(moved: RolledBack) -> str:
    return (
        f"{moved.partition or 'the table'} was {'withdrawn' if moved.rollback.withdrawn else 'rolled back'}"
    )


def _rollback_story(moved: RolledBack, command: Callable[..., str], width: int) -> str:
    rollback = moved.rollback
    serves = "no clean rows and no summary" if rollback.withdrawn else f"the build {moved.build_id}"
    return (
        f"ROLLBACK: {_rollback_headline(moved)}\nBy: {inert(rollback.by, width)}\n"
        f"Reason: {inert(rollback.reason, width)}\nIn service: {serves}\nNext: {command('explain', moved.partition)}"
    )


def _hold_headline(news: HoldNews) -> str:
    name = news.partition or "the table"
    return f"{name} was released" if news.release else f"a newer build of {name} is waiting"


def _hold_story(news: HoldNews, command: Callable[..., str], width: int) -> str:
    lines = [f"{'RELEASE' if news.release else 'WAITING'}: {_hold_headline(news)}"]
    if release := news.release:
        lines += [f"By: {inert(release.by, width)}", f"Reason: {inert(release.reason, width)}"]
    elif waiting := news.waiting:
        lines.append(f"Result: {waiting}, with {counted(waiting.rows_passed, 'clean row')}")
        lines.append(f"If it is right: {command('release', news.partition, '--reason', 'WHY')}")
    return "\n".join([*lines, f"Next: {command('explain', news.partition)}"])


def _blocks(event: Event) -> bool:
    return event.is_build and event.result.status == "fail"


def _urgency(event: Event) -> tuple[int, Partition]:
    return ("pass", "waived", "warn", "fail").index(event.result.status), event.partition


def _lead(events: Sequence[Event]) -> Event:
    """Choose the worst event, and of those the latest."""
    return max(reversed(events), key=_urgency)


def _headline(event: Event) -> str:
    name, status = event.result.name, event.result.status
    if name == builtin.FRESHNESS:
        return "new data is overdue" if event.kind == "new" else "the data is fresh again"
    when = f" on {event.partition}" if event.partition else ""
    verb = "warns" if status == "warn" else "fails"
    what = {
        "new": verb,
        "worse": f"is worse and {verb}",
        "reopened": f"is open again and {verb}",
        "eased": "only warns now",
        "waived": "is waived",
        "recovered": "is now usual" if event.result.now_usual else "recovered",
    }[event.kind]
    return (
        f"{name} {what}{when}{' (rebuilt)' if event.rebuilt and event.is_build and event.partition else ''}"
    )


def _story(
    events: Sequence[Event], outbox: Outbox, grain: Grain, command: Callable[..., str], width: int
) -> str:
    lead = _lead(events)
    result, is_freshness = lead.result, lead.result.name == builtin.FRESHNESS
    label = "BLOCKED" if _blocks(lead) else {"pass": "OK"}.get(result.status, result.status.upper())
    facts = {
        "Result": inert(result.message, width),
        "Limit": None if is_freshness or result.status == "pass" else _limit(result),
        "Usual": lead.usual,
        "Why": result.finding and inert(result.finding, width),
        "Incident": lead.incident and inert(lead.incident, width),
        "Waiver": result.waiver and inert(result.waiver, width),
        "Not published": ", ".join(result.stops) if _blocks(lead) else None,
        **_other_days(events, lead, outbox, grain),
    }
    lines = [f"{label}: {_headline(lead)}", *(f"{key}: {value}" for key, value in facts.items() if value)]
    if result.status in ("warn", "fail") and not is_freshness and width > _NARROW:
        lines += _findings(result.findings, width)
        lines.append(
            f"If it is known: {command('ack', result.name, lead.partition, '--reason', 'looking into it')}"
        )
    words = ["status"] if is_freshness else ["explain", lead.partition, result.name]
    return "\n".join([*lines, f"Next: {command(*words)}"])


def _findings(findings: Sequence[Finding], width: int) -> list[str]:
    """List the first findings, each with bars for the bins of its distribution that moved most."""

    def bar(part: float) -> str:
        filled = round(10 * part)
        return f"{'▓' * filled}{'░' * (10 - filled)} {share(part, 1)}"

    lines = []
    for finding in findings[:3]:
        lines.append(f"Finding: {inert(finding.message, width)}")
        for label, today, usual in finding.distribution.most_changed(4) if finding.distribution else ():
            lines.append(f"  {bar(today)}, usually {bar(usual)}: {inert(label, 30)}")
    return lines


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


def _other_days(events: Sequence[Event], lead: Event, outbox: Outbox, grain: Grain) -> dict[str, str]:
    spans = grain.describe_latest

    def days_with(*statuses: str) -> set[Partition]:
        found = {
            day
            for each in events
            if each.result.status in statuses
            for day in (each.partition, *each.continued)
        }
        return found - {lead.partition}

    name, troubled = lead.result.name, days_with("warn", "fail")
    standing = {each.partition: each.troubles[name].status for each in outbox.days if name in each.troubles}
    passing = [each for each in events if each is not lead and each.kind == "recovered"]
    recovered = [each.partition for each in passing if not each.result.now_usual]
    found = {
        "Also on": spans(troubled),
        "Waived on": spans(days_with("waived")),
        "Now usual on": spans(each.partition for each in passing if each.result.now_usual),
        "Passed again on": spans(recovered) or ("another build" if recovered else ""),
    }
    if lead.result.status == "pass":  # one day's recovery does not mend the others
        found["Still failing on"] = spans(day for day, status in standing.items() if status == "fail")
        later = (
            day
            for day, status in standing.items()
            if status == "warn" and day and day > (lead.partition or day)
        )
        found["Still warning on"] = spans(later)
    return found


def _fit(paragraphs: list[str], length: int, closing: str) -> str:
    """Keep whole paragraphs while they fit, then only their first lines, then a count."""
    if len(whole := "\n\n".join(paragraphs)) <= length:
        return whole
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
    if brief:
        lines.append(f"And {len(brief):,} more.")
    return "\n\n".join([*kept, "\n".join([*lines, closing])])[:length]
