"""Bring a home of storage format 1 or 2 to format 3, without republishing anything.

Until `format.json` changes, files are only added, so a migration that is killed starts again from the old ones.
The old records are plain dictionaries here, as their JSON had them.
"""

import json
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from itertools import groupby
from typing import Any
from uuid import uuid4

from filelock import FileLock

from cityflow_dq.engine.ledger import PartitionRows
from cityflow_dq.engine.review import with_cells
from cityflow_dq.errors import StoreError
from cityflow_dq.fingerprint import fingerprint
from cityflow_dq.partitions import Grain, Partition, day_of
from cityflow_dq.privacy import mark_old_report
from cityflow_dq.results import ONLY_CHECKS, Report, Result
from cityflow_dq.sql import BAD_SQL, BAD_VALUES, connect, read_parquet
from cityflow_dq.store import layout
from cityflow_dq.store.builds import parsing_fingerprint
from cityflow_dq.store.decisions import Entry, Review, as_decisions, by_partition, store_review, with_entries
from cityflow_dq.store.evidence import record_report
from cityflow_dq.store.home import FORMAT, Home
from cityflow_dq.store.ledgers import LookupUse, SourceMemory, StoredLedger
from cityflow_dq.store.objects import WORK
from cityflow_dq.store.records import Ack, Build, Catalog, Change, Hold, Pointer, StoredContract, StoredFile
from cityflow_dq.store.state import State
from cityflow_dq.store.view_rows import StaleMark, StaleMarks

Old = dict[str, Any]
_OLD_FOLDERS = ("history", "acks", "builds/rollbacks", "state/days", "state/ledgers")
_OLD_FILES = ("state/catalog.json", "state/views.sql")


class OldHome:
    """The records of an old home that depend on the contract, which a caller may renew before they are written."""

    def __init__(self, home: Home) -> None:
        self.home = home
        self.catalog = home.catalog
        months = self.records("state/days")
        self.days: dict[Partition, Old] = {day["day"] or "": day for month in months for day in month["days"]}
        self.ledgers = {each["name"]: _ledger(each) for each in self.records("state/ledgers")}

    def records(self, folder: str, wanted: Callable[[str], bool] = bool) -> list[Old]:
        """Read the JSON files below a folder, in the order of their names."""
        found = []
        for key in self.home.store.keys(folder):
            if key.endswith(".json") and wanted(key):
                try:
                    found.append(json.loads(self.home.store.get(key) or b""))
                except ValueError:
                    raise StoreError(
                        f"{self.home.location(key)} is damaged, so the home cannot be upgraded. "
                        "Restore it from a backup, or delete it."
                    ) from None
        return found


def _ledger(old: Old) -> StoredLedger:
    counts = {each["day"] or "": PartitionRows(each["rows"], each["digest"]) for each in old["days"]}
    return StoredLedger.model_validate(old | {"partitions": counts, "read_again": True})


def migrate(home: Home, renew: Callable[[OldHome], None]) -> None:
    """Migrate a home, unless another process has done so. `renew` is called before anything is written."""
    (home.local / WORK).mkdir(parents=True, exist_ok=True)
    # The first lock is the one that earlier releases take to commit.
    with FileLock(home.local / WORK / "lock"), home.store.lock("migration"):
        if home.format < FORMAT:
            _finish_interrupted_commit(home)
            renew(old := OldHome(home))
            _Migration(old).write()
            home.store.put(layout.FORMAT_FILE, json.dumps({"format": FORMAT, "leftovers": True}).encode())
        if home.needs_migration:
            _remove_old_files(home)
            home.store.put(layout.FORMAT_FILE, json.dumps({"format": FORMAT}).encode() + b"\n")


def _finish_interrupted_commit(home: Home) -> None:
    """Earlier releases recorded which files they were about to move, and those that Windows kept them from."""
    store, records = home.store, (f"{WORK}/put_off.json", f"{WORK}/intent.json")
    changes, intent = (json.loads(store.get(key) or "{}") for key in records)
    changes |= {target: staged for staged, target in intent.get("moves", ())}
    for target, staged in (changes | dict.fromkeys(intent.get("removals", ()))).items():
        with suppress(FileNotFoundError):  # it has been moved already
            store.copy(staged, target) if staged else store.delete(target)
    for key in records:
        store.delete(key)


def _remove_old_files(home: Home) -> None:
    store = home.store
    reviews = {record.key for record in home.state().reviews}
    keys = [*_OLD_FILES, *(key for folder in _OLD_FOLDERS for key in store.keys(folder))]
    keys += [key for key in store.keys("decisions") if key not in reviews]
    for key in [*keys, *(key for key in store.keys("builds") if key.endswith("/manifest.json"))]:
        store.delete(key)
    for folder in _OLD_FOLDERS:
        for path in [*(home.local / folder).glob("*"), home.local / folder]:
            with suppress(OSError):
                path.rmdir()


class _Migration:
    def __init__(self, old: OldHome) -> None:
        self.old, self.home, self.store = old, old.home, old.home.store
        self.state, self.memory = State(), SourceMemory(ledgers=old.ledgers)
        self.raw = old.catalog.raw if old.catalog else ""

    def write(self) -> None:
        for key in [*self.store.keys(layout.LOG), layout.CHECKPOINT]:  # those of an attempt that was killed
            self.store.delete(key)
        identity = {"home_id": uuid4().hex[:12], "salt": uuid4().hex}
        self._append(Change(at=datetime.now(UTC), catalog=self._catalog()).model_copy(update=identity))
        for _, partitions in groupby(sorted(self.old.days), lambda partition: partition[:7]):
            change = Change(at=datetime.now(UTC))
            for partition in partitions:
                self._add_partition(change, partition, self.old.days[partition])
            self._append(change)
        self._append(self._acks_and_reviews())
        stale = {
            partition: StaleMark(entry=self.state.partitions[partition].entry, reasons=day["outdated"])
            for partition, day in self.old.days.items()
            if day.get("outdated")
        }
        self.home.write(layout.STALE_MARKS, StaleMarks(partitions=stale))
        self.home.write(layout.LEDGERS, self.memory)
        self._rename_keys()

    def _catalog(self) -> Catalog | None:
        if (catalog := self.old.catalog) and not catalog.time_column:
            catalog.grain = Grain("table", catalog.grain.timezone)
        return catalog

    def _append(self, change: Change) -> None:
        self.state = self.state.after(change)
        self.home.write(layout.log_entry(self.state.entry), change)

    def _add_partition(self, change: Change, partition: Partition, day: Old) -> None:
        folder = f"/day={partition}" if partition else ""
        found = self.old.records(f"builds{folder}", lambda key: key.endswith("/manifest.json"))
        manifests = {each["build_id"]: each for each in found}
        reports = {each["build_id"]: each for each in self.old.records(f"history{folder}")}
        # What the partition's pointer was after each build, where that is known.
        pointers = {build_id: each["state"] for build_id, each in manifests.items() if each.get("state")}
        if not day.get("rollback") or day["build_id"] not in pointers:
            pointers[day["build_id"]] = day
        files: dict[str, dict[str, Old]] = {}
        for name, file in (item for each in (*pointers.values(), day) for item in each["files"].items()):
            if name != "report":
                files.setdefault(file["build_id"], {})[name] = file
        previous = None
        for build_id in sorted({*reports, *pointers}):
            report = self._report(partition, reports.get(build_id), pointers.get(build_id, {}))
            verdict = record_report(self.home, change, report)
            if ONLY_CHECKS in report.notes:
                change.rechecks.append(verdict)
                continue
            manifest = manifests.get(build_id) or {"previous": previous}
            build = self._build(dict(verdict) | manifest, report, pointers.get(build_id), day)
            self._add_files(change, build, files.get(build_id, {}), day)
            change.builds.append(build)
            previous = build_id
        serves = {name: file["build_id"] for name, file in day["files"].items() if name != "report"}
        change.pointers[partition] = Pointer(
            current=day["build_id"], serves=serves, left_behind=day["left_behind"]
        )
        for rollback in self.old.records(f"builds/rollbacks{folder}"):
            is_in_force = rollback["at"] == (day.get("rollback") or {}).get("at")
            change.holds.append(Hold(**rollback, partition=partition, ended=not is_in_force))
        if day.get("used_lookups") and not day.get("rollback"):
            lookups = (day.get("accepted") or day["fingerprints"])["lookups"]
            self.memory.lookup_uses[day["build_id"]] = LookupUse(digest=day["used_lookups"], lookups=lookups)

    def _report(self, partition: Partition, stored: Old | None, pointer: Old) -> Report:
        if stored:
            return mark_old_report(Report.model_validate(stored | {"partition": partition}))
        lost = {
            key: pointer[key] for key in Report.model_fields.keys() & pointer.keys() - {"sources", "rollback"}
        }
        keys = {"day": day_of(partition), "partition": partition, "notes": ["its report is lost"]}
        report = Report.model_validate(lost | keys)
        report.results = [
            Result(name=name, asset=self.raw, dimension="validity", status="fail")
            for name in pointer["blocked_by"]
        ]
        return report

    def _build(self, known: Old, report: Report, pointer: Old | None, day: Old) -> Build:
        shared = {"run_id", "total_rows", "rows_passed", "rows_failed_any_check"}
        fields = report.model_dump(include=shared) | {
            "why": report.changes.reasons if report.changes else ["it has not been built yet"],
            "inputs": report.fingerprints,
            "inputs_at": report.checked_at,
            "parts": [source.name for source in report.sources],
            "checksums": fingerprint(sorted(source.sha256 for source in report.sources)),
            "lapsed": report.reviewed and report.reviewed.lapsed,
        }
        if pointer:
            fields |= {key: pointer[key] for key in ("inputs_at", "reading", "pending")}
            fields |= {"inputs": pointer["fingerprints"], "parts": pointer["sources"]}
            fields |= {"contract": pointer.get("contract")}
        build = Build.model_validate(fields | known)
        if day["files"].get(self.raw, {}).get("build_id") == build.build_id and (origin := day["raw_origin"]):
            build.inputs = build.inputs.model_copy(update={"source": origin["source"]})
            build.reading = origin["reading"]
        if build.contract and (
            contract := self.home.read(StoredContract, layout.contract_file(build.contract))
        ):
            build.parsing = parsing_fingerprint(contract.parts)
        return build

    def _add_files(self, change: Change, build: Build, files: dict[str, Old], day: Old) -> None:
        for name, file in files.items():
            build.files[name] = StoredFile(file["size"], file["mtime_ns"], file["sha256"])
            build.tables |= {} if "." in name else {name: file["rows"]}
            if self.store.stat(key := layout.build_file(build, name)):
                continue
            if day["files"].get(name, {}).get("build_id") == build.build_id:
                with suppress(FileNotFoundError):  # format 1 had only the published file
                    self.store.copy(layout.published_file(name, build.partition), key)
            else:
                change.pruned.setdefault(build.partition, []).append(build.build_id)

    def _acks_and_reviews(self) -> Change:
        change, in_force = Change(at=datetime.now(UTC)), dict[str, Entry]()
        for ack in self.old.records("acks"):
            ends = {f"{end}_partition": ack[f"{end}_day"] or "" for end in ("first", "last")}
            change.acks.append(Ack.model_validate(ack | ends))
        for old in self.old.records("decisions", lambda key: "-" not in key):
            entries = [entry | {"partition": entry["day"] or ""} for entry in old["entries"]]
            review = Review.model_validate(old | {"entries": entries})
            for partition, own in by_partition(review.entries).items():
                self._add_cells(partition, own)
            change.reviews.append(store_review(self.home, review, in_force))
            in_force = with_entries(in_force, review.entries)
        return change

    def _add_cells(self, partition: Partition, entries: list[Entry]) -> None:
        """Digest the decided rows' cells, from the newest build that has them, so that they outlast a new contract."""
        decisions = as_decisions(entries)
        for stored in self.state.among([partition]):
            for build in reversed(stored.builds):
                if (raw := self.home.build_file(build, self.raw)).exists():
                    with connect() as con, suppress(*BAD_SQL, *BAD_VALUES):
                        decisions = with_cells(con, read_parquet(raw), decisions, build.reading)
        cells = {decision.row_id: decision.cells for decision in decisions}
        for entry in entries:
            entry.cells = cells.get(entry.row_id, {})

    def _rename_keys(self) -> None:
        """Name partitions, in place of days, in what alerts and the destination have been sent."""
        for key in self.store.keys(layout.ALERTS):
            text = (self.store.get(key) or b"").replace(b'{"day":', b'{"partition":')
            self.store.put(key, text.replace(b',"day":', b',"partition":'))
        if receipts := self.store.get(layout.RECEIPTS):
            self.store.put(layout.RECEIPTS, receipts.replace(b'"None":', b'"":'))
