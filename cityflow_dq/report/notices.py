"""The top of the report: a headline, and each thing that a person should know or do."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from cityflow_dq.actions.next_steps import NextSteps, Step
from cityflow_dq.delivery.destinations.follower import behind
from cityflow_dq.partitions import WHOLE_TABLE, Partition
from cityflow_dq.pipeline.status import DatasetStatus, gap_notes
from cityflow_dq.report.facts import DatasetFacts, PartitionFacts
from cityflow_dq.report.incidents import IncidentFacts
from cityflow_dq.wording import counted, listed

_MOST_NAMED = 3  # partitions that get a notice each; the others in their state share one
_MOST_NOTES = 10  # the latest ones; more would bury the notices that need action
_LATER_LOOKS = {"pass": 1, "info": 2}  # these are listed after every problem


@dataclass(frozen=True)
class Notice:
    look: str
    text: str
    headline: str | None = None  # the first notice that has one gives the report its headline
    about: PartitionFacts | None = (
        None  # this partition is named before the text, and its worst result after it
    )
    command: str | None = None
    steps: Sequence[Step] = ()
    section: str | None = None  # the part of the report that says more


@dataclass(frozen=True)
class NoticeWriter:
    """Writes a dataset's notices."""

    status: DatasetStatus
    facts: DatasetFacts
    incidents: list[IncidentFacts]
    steps: NextSteps

    def notices(self) -> list[Notice]:
        """List the notices, most urgent first. At least one has a headline."""
        status, facts, run = self.status, self.facts, self.steps.command("run")
        error = status.planner.snapshot.error
        undelivered = behind(status.dataset, status.state.among(None))
        stale = {each.partition: "; ".join(each.stale_reasons) for each in facts.with_status("stale")}
        notes_on_gaps = gap_notes(status.planner.snapshot, status.plans)
        expired = {key: "only the results are kept" for key, look in facts.looks.items() if look == "expired"}
        notices = [
            *([Notice("fail", error, "The source cannot be read", command=run)] if error else []),
            *self._blocked(),
            *self._group_notice("warn", "behind at the destination", undelivered, run),
            *self._held("withdrawn", "withdrawn"),
            *self._waiting(),
            *self._group_notice("stale", "stale", stale, run),
            *self._group_notice("missing", "missing", facts.missing, run),
            *self._gaps(notes_on_gaps),
            *self._latest(),
            *self._freshness(),
            *self._held("held", "rolled back"),
            *self._waived(),
            *self._incidents(),
            *self._group_notice("info", "expired", expired),
            *self._edits(),
            *(
                Notice("info", note)
                for note in status.notes[-_MOST_NOTES:]
                if note not in (error, *notes_on_gaps)
            ),
        ]
        return sorted(notices, key=lambda each: _LATER_LOOKS.get(each.look, 0))

    @property
    def _noun(self) -> str:
        return self.status.dataset.contract.partition

    def _named(self, partitions: Sequence[Partition]) -> str:
        return self.status.dataset.contract.grain.describe_latest(partitions) or "the table"

    def _count_and_verb(self, partitions: Sequence[Partition]) -> str:
        if partitions == [WHOLE_TABLE]:
            return "The table is"
        return f"{counted(len(partitions), self._noun)} {'is' if len(partitions) == 1 else 'are'}"

    def _group_notice(
        self,
        look: str,
        word: str,
        reasons: Mapping[Partition, str],
        command: str | None = None,
        steps: Sequence[Step] = (),
    ) -> Iterator[Notice]:
        """Make one notice for the partitions in one state, if there are any, with the latest two reasons."""
        if partitions := list(reasons):
            headline = f"{self._count_and_verb(partitions)} {word}"
            distinct = dict.fromkeys(reasons[each] for each in reversed(partitions) if reasons[each])
            why = "; ".join(list(distinct)[:2]).rstrip(".")
            which = f": {self._named(partitions)}" if partitions != [WHOLE_TABLE] else ""
            text = f"{headline}{which} ({why})." if why else f"{headline}{which}."
            yield Notice(look, text, headline, command=command, steps=steps)

    def _partition_notice(self, each: PartitionFacts, look: str, text: str, headline: str) -> Notice:
        explain = self.steps.command("explain", each.partition)
        return Notice(look, text, headline, each, explain, self.steps.for_partition(each.partition))

    def _blocked(self) -> Iterator[Notice]:
        blocked = self.facts.with_status("blocked")
        headline = f"{self._count_and_verb([each.partition for each in blocked])} blocked"
        for each in blocked[::-1][:_MOST_NAMED]:
            kept = ", and readers still get its earlier build" if each.stored.pointer.left_behind else ""
            yield self._partition_notice(each, "fail", f"is blocked{kept}.", headline)
        if earlier := [each.partition for each in blocked[:-_MOST_NAMED]]:
            yield Notice("fail", f"Blocked too: {self._named(earlier)}.", section="days")

    def _gaps(self, notes: list[str]) -> Iterator[Notice]:
        """Report gaps in the source. A very long gap has no partitions to list, so the status's note is quoted."""
        advice = "ask for the rows and run again, or allow for it with empty_days in the contract"
        gaps, run = self.facts.gaps, self.steps.command("run")
        known = [plan.partition for plan in self.status.plans]
        stretches = self.status.planner.snapshot.missing_between(known)
        if any(first not in self.facts.looks for first, _ in stretches):
            text = f"{notes[0]} {advice.capitalize()}."
            yield Notice("missing", text, f"Many {self._noun}s are not in the source", command=run)
        else:
            yield from self._group_notice("missing", "not in the source", dict.fromkeys(gaps, advice), run)

    def _held(self, look: str, word: str) -> Iterator[Notice]:
        reasons = {
            partition: f"by {hold.by}: {hold.reason}"
            for partition, each in self.facts.built.items()
            if (hold := each.stored.hold) and hold.withdrawn == (look == "withdrawn")
        }
        # A partition with a waiting build is offered its steps in that build's notice.
        latest = [each for each in reasons if not self.facts.built[each].stored.waiting][-1:]
        yield from self._group_notice(look, word, reasons, steps=list(map(self.steps.release, latest)))

    def _waiting(self) -> Iterator[Notice]:
        waiting = {key: build for key, each in self.facts.built.items() if (build := each.stored.waiting)}
        for partition, build in list(waiting.items())[::-1][:_MOST_NAMED]:
            yield Notice(
                "held",
                f"{partition or 'The table'} is held, and {build.as_waiting()}.",
                "A newer build is waiting",
                command=self.steps.command("explain", partition),
                steps=self.steps.for_partition(partition),
            )
        if earlier := list(waiting)[:-_MOST_NAMED]:
            yield Notice("held", f"Newer builds are waiting too: {self._named(earlier)}.", section="days")

    def _waived(self) -> Iterator[Notice]:
        for word, by_release in (("published under a waiver", False), ("released despite a failure", True)):
            reasons = {
                each.partition: f"{result.name} is waived: {result.waiver}"
                for each in self.facts.with_remark("waived")
                for result in each.problems
                if result.status == "waived" and (result.name in each.stored.current.blocked_by) == by_release
            }
            yield from self._group_notice("waived", word, reasons)

    def _latest(self) -> Iterator[Notice]:
        if not self.facts.built:
            headline = "Nothing has been checked yet"
            yield Notice("not_evaluated", f"{headline}.", headline, command=self.steps.command("run"))
            return
        latest = next(reversed(self.facts.built.values()))
        subject = f"The latest {self._noun}" if latest.partition else "The table"
        if latest.status == "expired":
            yield Notice("not_evaluated", "has expired.", f"{subject} has expired", latest)
        elif latest.status != "published":
            return
        elif "waived" in latest.remarks:
            warns = ", and with warnings" if latest.stored.warnings else ""
            how = "a release" if latest.stored.release else "a waiver"
            text = f"was published under {how}{warns}."
            yield self._partition_notice(latest, "waived", text, f"{subject} needed {how}")
        elif warnings := latest.stored.warnings:
            headline = f"{subject} has {counted(len(warnings), 'warning')}"
            yield self._partition_notice(latest, "warn", "was published with warnings.", headline)
        else:
            headline = "The data is healthy" if latest.partition else "The table passed"
            yield Notice("pass", "passed every check that was evaluated.", headline, latest)

    def _freshness(self) -> Iterator[Notice]:
        fresh = self.status.freshness
        text = f"Freshness: {fresh.message}."
        if fresh.status == "warn" and not fresh.backfill:
            yield Notice("warn", text, "New data is overdue", command=self.steps.command("run"))
        elif fresh.status != "not_evaluated":
            yield Notice("info" if fresh.backfill else "pass", text)

    def _incidents(self) -> Iterator[Notice]:
        if names := [each.incident.name for each in self.incidents if each.needs_action]:
            verb = "has" if len(names) == 1 else "have"
            headline = f"{counted(len(names), 'incident')} {verb} not been dealt with"
            text = f"{headline}: {listed(list(dict.fromkeys(names)), _MOST_NAMED)}."
            yield Notice("warn", text, headline, section="incidents")

    def _edits(self) -> Iterator[Notice]:
        built, command = self.facts.built.values(), self.steps.command
        if waiting := sum(each.awaiting_review for each in built):
            text = f"{counted(waiting, 'quarantined row')} {'is' if waiting == 1 else 'are'} awaiting review."
            yield Notice("info", text, command=command("review", "export", "--out", "review.csv"))
        decisions = {
            word: sum(getattr(each.reviewed, word) for each in built)
            for word in ("accepted", "corrected", "rejected")
        }
        if done := ", ".join(f"{word} {counted(rows, 'row')}" for word, rows in decisions.items() if rows):
            yield Notice("info", f"Reviews have {done}.", command=command("sql", "FROM decisions"))
        if repaired := sum(each.report.repaired_cells for each in built):
            text = f"{counted(repaired, 'cell')} {'was' if repaired == 1 else 'were'} repaired."
            yield Notice("info", text, command=command("sql", "FROM repairs"))
        if erasures := self.status.state.erasures:
            rows, last = counted(sum(each.stored.current.erased_rows for each in built), "row"), erasures[-1]
            text = f"Erasures keep {rows} out. The latest was by {last.by} on {last.at.date()}: {last.reason}"
            yield Notice("info", text, command=command("sql", "FROM erasures"))
        if lapsed := {each.partition: len(each.reviewed.lapsed) for each in built if each.reviewed.lapsed}:
            text = f"{counted(sum(lapsed.values()), 'decision')} lapsed, since the source changed the row"
            text += f": {self._named(list(lapsed))}."
            yield Notice("info", text, command=command("sql", "FROM decisions"))
