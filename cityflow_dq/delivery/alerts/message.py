"""Write one message from all the alerts that are queued for a route."""

import re
from collections.abc import Iterable, Mapping, Sequence

from cityflow_dq.actions.next_steps import NextSteps, Step
from cityflow_dq.contract import builtin
from cityflow_dq.delivery.alerts.routes import Event, HoldNews, Outbox
from cityflow_dq.delivery.alerts.transport import Message, Topic
from cityflow_dq.engine.judge import share
from cityflow_dq.partitions import Grain, Partition
from cityflow_dq.pipeline.dataset import Dataset
from cityflow_dq.results import Finding, Release, Result, Rollback
from cityflow_dq.wording import counted

LENGTHS = (3500, 1800, 900)  # characters; each service gets the longest body that it accepts
_LINES_IN_A_PARAGRAPH = 9  # so each line gets a ninth of the body, and the first paragraph always fits
_NARROW = 100  # characters; with lines this short, a paragraph has room only for the result
_FINDINGS_SHOWN, _BINS_SHOWN, _BAR_WIDTH = 3, 4, 10  # to keep a paragraph readable on a phone
_ROOM_FOR_COUNT = 30  # characters, for the line that counts what did not fit
_TONES = {"fail": "failure", "warn": "warning", "pass": "success"}  # Apprise's word for each status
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
    """Write the message: rollbacks and holds first, then a paragraph for each check, worst first."""
    by_name: dict[str, list[Event]] = {}
    for event in outbox.events:
        by_name.setdefault(event.result.name, []).append(event)
    checks = sorted(by_name.values(), key=lambda events: _urgency(_worst(events)), reverse=True)
    blocked = _partitions_of(filter(_blocks, outbox.events))
    opening = [f"Blocked: {dataset.contract.grain.describe_latest(blocked)}"] if len(blocked) > 1 else []
    steps = NextSteps(dataset)
    bodies = []
    for length in LENGTHS:
        writer = _Writer(outbox, steps, length // _LINES_IN_A_PARAGRAPH)
        paragraphs = [
            *opening,
            *map(writer.hold, outbox.rollbacks + outbox.holds),
            *map(writer.check, checks),
        ]
        bodies.append(_fit(paragraphs, length, f"See them all: {steps.command('report')}"))

    headlines = [news.headline for news in outbox.rollbacks[-1:] + outbox.holds[-1:]]
    tone = "info"
    if checks:
        worst = _worst(checks[0])
        more = f", and {counted(len(checks) - 1, 'more check')}" if len(checks) > 1 else ""
        headlines.append(_headline(worst) + more)
        tone = _TONES.get(worst.result.status, "info")
    if outbox.rollbacks and tone != "failure":
        tone = "warning"
    title = f"{dataset.contract.name}: {'; '.join(headlines)}"
    return Message(title, bodies, tone, _topics(checks, outbox, steps))


def _topics(checks: Sequence[Sequence[Event]], outbox: Outbox, steps: NextSteps) -> list[Topic]:
    """Make a topic for each hold and check. A check's topic is resolved only if its newest partition passes."""
    dataset = steps.dataset.name or steps.dataset.contract.name
    topics = []

    def writer() -> _Writer:  # a new one for each topic, so that each offers its own next step
        return _Writer(outbox, steps, _NARROW)

    for hold in outbox.rollbacks + outbox.holds:
        tone = "success" if hold.release else "warning"
        topics.append(Topic(f"{dataset}/rollback/{hold.partition}", dataset, writer().hold(hold), tone))
    for events in checks:
        name = events[0].result.name
        tone = _TONES.get(_worst(events).result.status, "success")
        judged = (known for known in reversed(outbox.partitions) if name not in known.unjudged)
        newest = next((known.failing.get(name) for known in judged), None)
        if tone != "success" or not newest or newest.status == "waived":
            topics.append(Topic(f"{dataset}/{name}", dataset, writer().check(events), tone))
    return topics


class _Writer:
    """Writes the paragraphs of one body. Text from the data is cut to `width`, and no step is offered twice."""

    def __init__(self, outbox: Outbox, steps: NextSteps, width: int) -> None:
        self.outbox, self.steps, self.width = outbox, steps, width
        self._offered: set[Step] = set()

    def hold(self, news: HoldNews) -> str:
        if news.rollback:
            label, facts = "ROLLBACK", self._who_and_why(news.rollback)
            served = (
                "no clean rows and no summary" if news.rollback.withdrawn else f"the build {news.build_id}"
            )
            facts["In service"] = served
        elif news.release:
            label, facts = "RELEASE", self._who_and_why(news.release)
        else:
            build = news.waiting
            result = f"{build}, with {counted(build.rows_passed, 'clean row')}" if build else None
            label, facts = "WAITING", {"Result": result}
        lines = _paragraph(f"{label}: {news.headline}", facts)
        return "\n".join([*lines, *self._next_steps(news.partition, is_wrong=not news.release)])

    def check(self, events: Sequence[Event]) -> str:
        worst, width, contract = _worst(events), self.width, self.steps.dataset.contract
        result, is_freshness = worst.result, worst.result.name == builtin.FRESHNESS
        label = "BLOCKED" if _blocks(worst) else {"pass": "OK"}.get(result.status, result.status.upper())
        facts = {
            "Result": inert(result.message, width),
            "Limit": None if is_freshness or result.status == "pass" else _limit(result),
            "Usual": worst.usual,
            "Why": result.finding and inert(result.finding, width),
            "Incident": worst.incident and inert(worst.incident, width),
            "Waiver": result.waiver and inert(result.waiver, width),
            "Not published": ", ".join(result.stops) if _blocks(worst) and contract.store_rows else None,
            **_other_partitions(events, worst, self.outbox, contract.grain),
        }
        lines = _paragraph(f"{label}: {_headline(worst)}", facts)
        if is_freshness:
            return "\n".join([*lines, f"Next: {self.steps.command('status')}"])
        is_wrong = result.status in ("warn", "fail")
        if is_wrong and width > _NARROW:
            lines += _findings(result.findings, width)
        return "\n".join([*lines, *self._next_steps(worst.partition, result.name, is_wrong=is_wrong)])

    def _who_and_why(self, action: Rollback | Release) -> dict[str, str | None]:
        return {"By": inert(action.by, self.width), "Reason": inert(action.reason, self.width)}

    def _next_steps(
        self, partition: Partition, check: str | None = None, *, is_wrong: bool = True
    ) -> list[str]:
        """List what can be done, and then how to learn more. A narrow body has room for one link."""
        steps = self.steps.for_partition(partition, check) if is_wrong else []
        if self.width <= _NARROW:
            steps = [step for step in steps if step.link][:1]
        new = [step for step in steps if step not in self._offered]
        self._offered.update(new)
        return [*map(str, new), f"Next: {self.steps.command('explain', partition, check)}"]


def _paragraph(heading: str, facts: Mapping[str, str | None]) -> list[str]:
    return [heading, *(f"{key}: {value}" for key, value in facts.items() if value)]


def _blocks(event: Event) -> bool:
    return event.is_build and event.result.status == "fail"


def _urgency(event: Event) -> tuple[int, Partition]:
    return ("pass", "waived", "warn", "fail").index(event.result.status), event.partition


def _worst(events: Sequence[Event]) -> Event:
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
    rebuilt = " (rebuilt)" if event.rebuilt and event.is_build and event.partition else ""
    return f"{name} {what}{when}{rebuilt}"


def _findings(findings: Sequence[Finding], width: int) -> list[str]:
    """List the first findings, each with bars for the bins of its distribution that moved most."""

    def bar(part: float) -> str:
        filled = round(_BAR_WIDTH * part)
        return f"{'▓' * filled}{'░' * (_BAR_WIDTH - filled)} {share(part, 1)}"

    lines = []
    for finding in findings[:_FINDINGS_SHOWN]:
        lines.append(f"Finding: {inert(finding.message, width)}")
        bins = finding.distribution.most_changed(_BINS_SHOWN) if finding.distribution else []
        for label, today, usual in bins:
            lines.append(f"  {bar(today)}, usually {bar(usual)}: {inert(label, 30)}")
    return lines


def _limit(result: Result) -> str | None:
    if result.error or (result.expected is not None and result.evaluated_rows == 1):
        return None  # its message gives the usual range, which is its limit
    limits = (("warns", result.warn_above), ("blocks", result.fail_above))
    rules = ", ".join(f"{verb} above {limit}" for verb, limit in limits if limit is not None)
    counts = f"{result.failing_rows:,} of {result.evaluated_rows:,} {result.unit} fail"
    return f"{counts}; it {rules}" if rules else None


def _partitions_of(events: Iterable[Event]) -> set[Partition]:
    return {partition for event in events for partition in (event.partition, *event.continued)}


def _other_partitions(events: Sequence[Event], worst: Event, outbox: Outbox, grain: Grain) -> dict[str, str]:
    """Say how a check did on other partitions than that of its `worst` event."""
    describe = grain.describe_latest

    def others_with(*statuses: str) -> set[Partition]:
        return _partitions_of(each for each in events if each.result.status in statuses) - {worst.partition}

    passing = [each for each in events if each is not worst and each.kind == "recovered"]
    recovered = [each.partition for each in passing if not each.result.now_usual]
    facts = {
        "Also on": describe(others_with("warn", "fail")),
        "Waived on": describe(others_with("waived")),
        "Now usual on": describe(each.partition for each in passing if each.result.now_usual),
        "Passed again on": describe(recovered) or ("another build" if recovered else ""),
    }
    if worst.result.status == "pass":  # one partition's recovery does not mend the others
        name = worst.result.name
        statuses = {
            each.partition: each.failing[name].status for each in outbox.partitions if name in each.failing
        }
        later = [key for key in statuses if worst.partition and key > worst.partition]
        facts["Still failing on"] = describe(key for key in statuses if statuses[key] == "fail")
        facts["Still warning on"] = describe(key for key in later if statuses[key] == "warn")
    return facts


def _fit(paragraphs: list[str], length: int, closing: str) -> str:
    """Join paragraphs within `length`. Those that do not fit are cut to their headings, and the last only counted."""
    if len(whole := "\n\n".join(paragraphs)) <= length:
        return whole
    first, *others = paragraphs
    kept = [first]
    headings = [each.partition("\n")[0] for each in others]
    room = length - len(first) - len(closing) - _ROOM_FOR_COUNT
    for paragraph in others:
        room_for_headings = min(length // 4, sum(map(len, headings[1:])))
        if len(paragraph) + 2 + room_for_headings > room:
            break
        kept.append(paragraph)
        room -= len(paragraph) + 2
        del headings[0]
    lines = []
    while headings and len(headings[0]) < room:
        room -= len(headings[0]) + 1
        lines.append(headings.pop(0))
    if headings:
        lines.append(f"And {len(headings):,} more.")
    return "\n\n".join([*kept, "\n".join([*lines, closing])])[:length]
