"""Builds' reports. The whole report, which quotes rows, is evidence: it lies beside its build and can be deleted.

The log keeps every report without its row values. Bundles gather many reports in one file, to be read at once.
"""

import gzip
import json
import zlib
from collections.abc import Callable, Iterable
from contextlib import suppress

from cityflow_dq.errors import StoreError
from cityflow_dq.fingerprint import fingerprint
from cityflow_dq.privacy import without_values
from cityflow_dq.results import Release, Report, Rollback
from cityflow_dq.store import layout
from cityflow_dq.store.home import Home
from cityflow_dq.store.records import Change, CheckList, Problem, Verdict
from cityflow_dq.store.state import StoredPartition

_LINE = '{{"id":"{}","report":{}}}\n'


def report_text(report: Report) -> bytes:
    return report.model_dump_json(indent=1).encode() + b"\n"


def record_report(home: Home, change: Change, report: Report) -> Verdict:
    """Store a report as evidence, add it to a change without its row values, and give its verdict."""
    assert report.build_id and report.checked_at
    bare = without_values(report)
    unevaluated = {result.name for result in report.with_status("not_evaluated")}
    evaluated = {result.name for result in report.results} - unevaluated
    verdict = Verdict(
        partition=report.partition,
        build_id=report.build_id,
        checked_at=report.checked_at,
        check_list=fingerprint(sorted(evaluated), sorted(unevaluated)),
        problems=[Problem.of(result) for result in bare.with_status("warn", "fail", "waived")],
    )
    change.check_lists[verdict.check_list] = CheckList(
        evaluated=frozenset(evaluated), not_evaluated=frozenset(unevaluated)
    )
    change.reports[report.build_id] = bare.model_dump(mode="json", exclude_defaults=True)
    home.store.put(layout.build_file(verdict, layout.REPORT), report_text(report))
    return verdict


def read_report(home: Home, verdict: Verdict) -> Report:
    """Read a build's evidence, or if that is gone or damaged its report in the log."""
    with suppress(StoreError):
        if report := home.read(Report, layout.build_file(verdict, layout.REPORT)):
            return report
    if not (change := home.read(Change, key := layout.log_entry(verdict.entry))):
        raise StoreError(f"{home.location(key)} is missing. Restore it from a backup.")
    return Report.model_validate(change.reports[verdict.build_id])


def as_served(stored: StoredPartition, report: Report) -> Report:
    """Add to the current build's report what people have done to its partition since."""
    if release := stored.release:
        report.release, report.reasons, report.stale = Release(**dict(release)), [], False
        for result in report.with_status("fail"):
            result.status, result.waiver = "waived", str(release)
    if stored.expired:
        report.reasons, report.stale = [], False
    if stored.hold or release or stored.expired:
        report.status, build = stored.status, stored.current
        served = {name for name, build_id in stored.pointer.serves.items() if build_id == build.build_id}
        names = [*report.assets, *build.stopped]
        report.assets = {
            name: build.tables[name] for name in names if name in served and name in build.tables
        }
    if stored.hold:
        report.rollback = Rollback(**dict(stored.hold))
    if waiting := stored.waiting:
        report.waiting = waiting.as_waiting()
    return report


class Reports:
    """Reads many reports, with one request for each bundle. A report that its bundle lacks is read alone."""

    def __init__(self, home: Home) -> None:
        self.home = home
        self._bundles: dict[str, dict[str, str]] = {}

    def text(self, verdict: Verdict) -> str:
        """Give a report as one line of JSON."""
        bundle = self._bundle(layout.bundle(verdict.partition))
        if verdict.build_id not in bundle:
            bundle[verdict.build_id] = read_report(self.home, verdict).model_dump_json()
        return bundle[verdict.build_id]

    def report(self, verdict: Verdict) -> Report:
        return Report.model_validate_json(self.text(verdict))

    def bundled(self, verdicts: Iterable[Verdict], redact: Callable[[Report], Report] | None = None) -> bytes:
        """Make a bundle's content: compressed lines of JSON, each with an `id` and a `report`."""

        def text(verdict: Verdict) -> str:
            return redact(self.report(verdict)).model_dump_json() if redact else self.text(verdict)

        lines = "".join(_LINE.format(verdict.build_id, text(verdict)) for verdict in verdicts)
        return gzip.compress(lines.encode(), compresslevel=1)

    def _bundle(self, key: str) -> dict[str, str]:
        if key not in self._bundles:
            self._bundles[key] = {}
            with suppress(OSError, EOFError, zlib.error):  # a damaged bundle is made again from the evidence
                for line in gzip.decompress(self.home.store.get(key) or b"").decode().split("\n")[:-1]:
                    head, _, report = line.partition(',"report":')
                    self._bundles[key][json.loads(head + "}")["id"]] = report[:-1]
        return self._bundles[key]


def verdicts_of(partitions: Iterable[StoredPartition]) -> list[Verdict]:
    return [verdict for stored in partitions for verdict in (*stored.builds, *stored.rechecks)]
