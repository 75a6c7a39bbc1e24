"""Carry out the erasures that the change log asks for.

Every step can be repeated, and the tables, which say what to look for, change last. So whoever comes after a
killed process can finish its work, without knowing the value.
"""

import hashlib
import json
import shutil
from collections import Counter
from collections.abc import Collection
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from cityflow_dq.pipeline.copies import without_erased_rows
from cityflow_dq.pipeline.dataset import Dataset
from cityflow_dq.pipeline.erasure.search import Search
from cityflow_dq.pipeline.erasure.tables import Rewriter
from cityflow_dq.pipeline.expired_keys import erase_expired_keys
from cityflow_dq.privacy import segment_alias, without_erased, without_single_values, without_words
from cityflow_dq.results import Report
from cityflow_dq.sql import connect
from cityflow_dq.store import layout
from cityflow_dq.store.builds import rewrite_evidence
from cityflow_dq.store.decisions import Entry, read_reviews
from cityflow_dq.store.erased import drop_erased
from cityflow_dq.store.evidence import verdicts_of
from cityflow_dq.store.home import Home
from cityflow_dq.store.ledgers import changing_memory
from cityflow_dq.store.objects import WORK
from cityflow_dq.store.published import publish_files
from cityflow_dq.store.records import PROFILE, Change, StoredFile
from cityflow_dq.store.state import State
from cityflow_dq.store.views import refresh_views
from cityflow_dq.store.workspace import Workspace

# The keys of an unsent alert that list row values, and those of its sentences.
_ALERT_LISTS = ("sample", "findings", "quoting", "codes")
_ALERT_TEXTS = ("message", "finding", "error", "title", "body", "bodies")


def finish_erasures(dataset: Dataset, workspace: Workspace, values: Collection[str] = ()) -> Search | None:
    """Remove from the home all that its unfinished erasures name, and give what was found."""
    home = dataset.home
    if not home.state().unfinished_erasures:
        return None
    (scratch := workspace.new_path()).mkdir()
    with home.store.lock("revisions"), connect(scratch / "spill", timezone=dataset.contract.timezone) as con:
        if not (erasures := (state := home.state()).unfinished_erasures):
            return None
        _remove_leftovers(home, state)
        search = Search(con, dataset, state, erasures, values)
        rewriter = Rewriter(dataset, search, scratch)
        for found in search.builds.values():
            rewriter.rewrite(found)
        _erase_evidence(home, state, search, rewriter)
        _erase_decisions(home, state, search)
        _erase_alerts(home, search.own_values)
        _erase_copies(dataset, search, scratch)
        erase_expired_keys(con, dataset.contract, home, erasures, scratch)
        _erase_strays(home, search, scratch)
        change = Change(at=datetime.now(UTC), revised=list(rewriter.revised.values()))
        home.commit(lambda _: change if change.revised else None)
        _erase_published(dataset, search)
        home.commit(lambda _: Change(at=datetime.now(UTC), erasures_done=len(state.erasures)))
        refresh_views(home)
    return search


def _remove_leftovers(home: Home, state: State) -> None:
    """Delete the files that no record names, which killed processes and earlier releases have left."""
    known = {layout.build_file(verdict, layout.REPORT) for verdict in verdicts_of(state.with_history)}
    known.update(review.key for review in state.reviews)
    for stored in state.with_history:
        for build in stored.builds:
            names = build.files if stored.has_tables(build) else [PROFILE]
            known.update(layout.build_file(build, name) for name in names)
    for key in (*home.store.keys("builds"), *home.store.keys("decisions")):
        if key not in known and not key.startswith(layout.CONTRACTS):
            home.store.delete(key)
    for path in (home.local / WORK).glob("*.new"):
        with suppress(FileNotFoundError):
            if path.stat().st_ctime < state.erasures[-1].at.timestamp():  # a later one may be in use
                path.unlink()


def _erase_evidence(home: Home, state: State, search: Search, rewriter: Rewriter) -> None:
    values = [*search.own_values, *(segment_alias(state.salt, each) for each in search.own_values)]
    affected = {
        each.build.partition for each in search.builds.values() if each.positions or not each.is_certain
    }

    def rewrite(report: Report) -> Report:
        found = search.builds.get(report.build_id or "")  # None if only the checks ran
        may_have_had_them = not found.is_certain if found else report.partition in affected
        if may_have_had_them:
            report = without_single_values(search.contract, report)
        return rewriter.recount(without_erased(report, values, found.positions if found else ()))

    rewrite_evidence(home, verdicts_of(state.with_history), rewrite)


def _erase_decisions(home: Home, state: State, search: Search) -> None:
    """Drop the decisions on erased rows. No other row is judged differently for that, so no partition goes stale."""
    cells = {hashlib.md5(f"={value}".encode()).hexdigest()[:12] for value in search.values}

    def is_erased(entry: Entry) -> bool:
        digests = (cell.split()[0] for name, cell in entry.cells.items() if name.lower() in search.columns)
        changes = (each for each in entry.changes if each.column_name.lower() in search.columns)
        texts = (text for each in changes for text in (each.value_before, each.value_after) if text)
        return (
            entry.full_id in search.row_ids
            or not cells.isdisjoint(digests)
            or any(map(search.is_erased, texts))
        )

    reviews = list(read_reviews(home, state))
    rows = {entry.full_id for review in reviews for entry in review.entries if is_erased(entry)}
    for record, review in zip(state.reviews, reviews, strict=True):
        kept = [entry for entry in review.entries if entry.full_id not in rows]
        reason = without_words(review.reason, search.own_values)
        if (kept, reason) != (review.entries, review.reason):
            home.write(record.key, review.model_copy(update={"entries": kept, "reason": reason}))


def _erase_alerts(home: Home, values: Collection[str]) -> None:
    """Take the values out of alerts that have not been sent yet, which earlier releases stored whole."""

    def erased(item: Any, key: str = "") -> Any:
        if isinstance(item, dict):
            return {name: erased(each, name) for name, each in item.items() if name not in _ALERT_LISTS}
        if isinstance(item, list):
            return [erased(each, key) for each in item]
        return without_words(item, values) if isinstance(item, str) and key in _ALERT_TEXTS else item

    with home.store.lock("alerts"):
        for key in home.store.keys(layout.ALERTS):
            if (outbox := json.loads(home.store.get(key) or "{}")) != erased(outbox):
                home.store.put(key, json.dumps(erased(outbox)).encode())


def _erase_copies(dataset: Dataset, search: Search, scratch: Path) -> None:
    """Take the rows out of what an asset has landed, and have each file searched when it is next downloaded."""
    home = dataset.home
    with changing_memory(home) as memory:
        downloads = (
            name for name, ledger in memory.ledgers.items() if Path(ledger.path).is_relative_to(home.cache)
        )
        deleted = list(downloads)  # they go with the cache
        for key in home.store.keys(layout.LANDING):
            name, file = key.removeprefix(f"{layout.LANDING}/"), home.store.file(key)
            kept, counts = without_erased_rows(search.con, dataset, name, file, scratch)
            if not kept:
                home.store.delete(key)
                deleted.append(name)
            elif kept != file:
                home.store.upload(kept, key)
                earlier = Counter(memory.erased_from_landed.get(name))
                memory.erased_from_landed[name] = earlier + Counter(counts)
        for name in memory.ledgers.keys() & deleted:
            memory.ledgers[name].has_erased_rows = memory.ledgers[name].read_again = True


def _erase_strays(home: Home, search: Search, scratch: Path) -> None:
    """Rewrite the strays, and forget what the reader quoted from any file. Each ledger still counts its rows."""
    with changing_memory(home) as memory:
        files = {}
        for key, positions in search.strays.items():
            if not positions:
                home.store.delete(key)  # the next run reads its part again
                continue
            path, _ = drop_erased(search.con, search.contract, home.store.file(key), search.erasures, scratch)
            files[key] = StoredFile.of(path)
            home.store.upload(path, key)
        for name, ledger in memory.ledgers.items():
            ledger.strays_file = files.get(
                layout.strays_file(search.contract.stray, name), ledger.strays_file
            )
            ledger.findings.hide_all()


def _erase_published(dataset: Dataset, search: Search) -> None:
    """Bring every published file up to date, and delete the cache, saved reports and what could not be searched."""
    home = dataset.home
    for found in search.builds.values():
        for name in found.damaged:
            home.store.delete(layout.build_file(found.build, name))
    publish_files(home, also={found.build.partition for found in search.builds.values()})
    if home.cache.exists():  # only now, since another run could fill it again from the earlier revisions
        shutil.rmtree(home.cache)
    for place in (home, home.parent) if dataset.project_file else (home,):
        place.store.delete(layout.HEALTH_REPORT)
    refresh_views(home, marks_changed=True)
