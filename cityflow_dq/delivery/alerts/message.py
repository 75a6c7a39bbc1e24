"""One message for all that a route is owed."""

import re
from collections.abc import Mapping, Sequence
from functools import partial

from cityflow_dq.actions.next_steps import NextSteps, Step
from cityflow_dq.contract import builtin
from cityflow_dq.delivery.alerts.delivery import Message, Topic
from cityflow_dq.delivery.alerts.outbox import Event, HoldNews, Outbox, RolledBack
from cityflow_dq.engine.judge import share
from cityflow_dq.partitions import Grain, Partition
from cityflow_dq.pipeline.dataset import Dataset
from cityflow_dq.results import Finding, Release, Result, Rollback
from cityflow_dq.wording import counted

LENGTHS = (3500, 1800, 900)  # of the bodies on offer; each service gets the longest that it takes
_LINES_IN_A_PARAGRAPH = 9  # so each line gets a ninth of the body, and the first paragraph always fits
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
    grain, steps, bodies = dataset.contract.grain, NextSteps(dataset), []
    for length in LENGTHS:
        writer = _Writer(outbox, steps, length // _LINES_IN_A_PARAGRAPH)
        paragraphs = [f"Blocked: {grain.describe_latest(blocked)}"] if len(set(blocked)) > 1 else []
        paragraphs += [*map(writer.rollback, outbox.rollbacks), *map(writer.hold, outbox.holds)]
        paragraphs += map(writer.check, stories)
        bodies.append(_fit(paragraphs, length, f"See them all: {steps.command('report')}"))
    headlines = [_rollback_headline(each) for each in outbox.rollbacks[-1:]]
    headlines += map(_hold_headline, outbox.holds[-1:])
    status = _lead(stories[0]).result.status if stories else None
    if stories:
        headlines.append(_headline(_lead(stories[0])))
    more = f", and {counted(len(stories) - 1, 'more check')}" if len(stories) > 1 else ""
    tone = "failure" if status == "fail" else "warning" if status == "warn" or outbox.rollbacks else None
    title = f"{dataset.contract.name}: {'; '.join(headlines)}{more}"
    return Message(
        title, bodies, tone or ("success" if status == "pass" else "info"), _topics(stories, outbox, steps)
    )


def _topics(stories: Sequence[Sequence[Event]], outbox: Outbox, steps: NextSteps) -> list[Topic]:
    """Give a topic for each hold and check. A check's good news counts only if its newest partition passes."""
    dataset, writer = (
        steps.dataset.name or steps.dataset.contract.name,
        partial(_Writer, outbox, steps, _NARROW),
    )
    topics = [
        Topic(f"{dataset}/rollback/{each.partition}", dataset, writer().rollback(each), "warning")
        for each in outbox.rollbacks
    ]
    for news in outbox.holds:
        key = f"{dataset}/rollback/{news.partition}"
        topics.append(Topic(key, dataset, writer().hold(news), "success" if news.release else "warning"))
    for events in stories:
        name = events[0].result.name
        tone = {"fail": "failure", "warn": "warning"}.get(_lead(events).result.status)
        judged = (known.troubles.get(name) for known in reversed(outbox.days) if name not in known.unjudged)
        newest = next(judged, None)
        if tone or not newest or newest.status == "waived":
            topics.append(Topic(f"{dataset}/{name}", dataset, writer().check(events), tone or "success"))
    return topics


class _Writer:
    """Writes the paragraphs of one body. Text from the data is cut to `width`, and no step is offered twice."""

    def __init__(self, outbox: Outbox, steps: NextSteps, width: int) -> None:
        self.outbox, self.steps, self.width = outbox, steps, width
        self._offered: set[Step] = set()

    def rollback(self, moved: RolledBack) -> str:
        facts = self._who_and_why(moved.rollback)
        facts["In service"] = (
            "no clean rows and no summary" if moved.rollback.withdrawn else f"the build {moved.build_id}"
        )
        lines = _paragraph(f"ROLLBACK: {_rollback_headline(moved)}", facts)
        return "\n".join([*lines, *self._next(moved.partition)])

    def hold(self, news: HoldNews) -> str:
        if news.release:
            lines = _paragraph(f"RELEASE: {_hold_headline(news)}", self._who_and_why(news.release))
        else:
            result = (
                f"{build}, with {counted(build.rows_passed, 'clean row')}"
                if (build := news.waiting)
                else None
            )
            lines = _paragraph(f"WAITING: {_hold_headline(news)}", {"Result": result})
        return "\n".join([*lines, *self._next(news.partition, is_wrong=not news.release)])

    def check(self, events: Sequence[Event]) -> str:
        lead, width = _lead(events), self.width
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
            **_other_partitions(events, lead, self.outbox, self.steps.dataset.contract.grain),
        }
        lines, is_wrong = _paragraph(f"{label}: {_headline(lead)}", facts), result.status in ("warn", "fail")
        if is_freshness:
            return "\n".join([*lines, f"Next: {self.steps.command('status')}"])
        lines += _findings(result.findings, width) if is_wrong and width > _NARROW else []
        return "\n".join([*lines, *self._next(lead.partition, result.name, is_wrong=is_wrong)])

    def _who_and_why(self, action: Rollback | Release) -> dict[str, str | None]:
        return {"By": inert(action.by, self.width), "Reason": inert(action.reason, self.width)}

    def _next(self, partition: Partition, check: str | None = None, *, is_wrong: bool = True) -> list[str]:
        """List what can be done, and then how to learn more. A narrow body has room for one link."""
        steps = self.steps.for_partition(partition, check) if is_wrong else []
        if self.width <= _NARROW:
            steps = [step for step in steps if step.link][:1]
        new = [step for step in steps if step not in self._offered]
        self._offered.update(new)
        return [*map(str, new), f"Next: {self.steps.command('explain', partition, check)}"]


def _paragraph(heading: str, facts: Mapping[str, str | None]) -> list[str]:
    return [heading, *(f"{key}: {value}" for key, value in facts.items() if value)]


def _rollback_headline(moved: RolledBack) -> str:
    return (
        f"{moved.partition or 'the table'} was {'withdrawn' if moved.rollback.withdrawn else 'rolled back'}"
    )


def _hold_headline(news: HoldNews) -> str:
    name = news.partition or "the table"
    return f"{name} was released" if news.release else f"a newer build of {name} is waiting"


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


def _other_partitions(events: Sequence[Event], lead: Event, outbox: Outbox, grain: Grain) -> dict[str, str]:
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
    if lead.result.status == "pass":  # one partition's recovery does not mend the others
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
