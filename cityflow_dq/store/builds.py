"""Put a build's files into a home, store them again without some row values, and clear away uncommitted ones.

A build's files are never overwritten. Erasing and expiring store a new revision, which one commit puts in their place.
"""

from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from uuid import uuid4

from cityflow_dq.contract import Contract
from cityflow_dq.engine.profile import Profile
from cityflow_dq.errors import StoreError
from cityflow_dq.fingerprint import fingerprint
from cityflow_dq.partitions import Partition
from cityflow_dq.privacy import codes_among
from cityflow_dq.results import Report
from cityflow_dq.store import layout
from cityflow_dq.store.evidence import read_report, report_text, verdicts_of
from cityflow_dq.store.home import Home
from cityflow_dq.store.records import PROFILE, Build, Change, StoredContract, StoredFile, Verdict
from cityflow_dq.store.state import State


def upload_files(home: Home, build: Build, files: Mapping[str, Path]) -> None:
    """Store a new build's files, by name. Nobody sees them until the build is committed."""
    build.files |= {name: StoredFile.of(path) for name, path in files.items()}
    home.store.each(lambda name: home.store.upload(files[name], layout.build_file(build, name)), files)


def store_contract(home: Home, contract: Contract, text: str) -> str:
    """Keep a contract's text once for all the builds that use it, and give the name that they refer to."""
    parts = contract.meanings()
    stored = StoredContract(name=fingerprint(text, parts), text=text, parts=parts)
    if not home.store.stat(key := layout.contract_file(stored.name)):
        home.write(key, stored)
    return stored.name


def parsing_fingerprint(meanings: Mapping[str, str]) -> str:
    """Fingerprint, from `Contract.meanings()`, how files are turned into rows, whatever the columns."""
    return fingerprint(meanings.get("reading"), meanings.get("timezone"))


def add_pruning(state: State, change: Change, keep: int) -> Change:
    """Add to a change the builds that its partitions then have too many of."""
    rebuilt = {*change.pointers, *(build.partition for build in change.builds)} & state.partitions.keys()
    for stored in state.after(change).among(rebuilt) if rebuilt else ():
        if builds := stored.builds_to_prune(keep):
            change.pruned[stored.partition] = builds
    return change


def remove_uncommitted(home: Home, partition: Partition, keys: list[str]) -> None:
    """Delete those of a partition's keys that belong to no build: what a killed or overtaken attempt left.

    List the keys before a commit and call this after it, since that commit makes every earlier attempt fail.
    """
    folder, stored = layout.builds_folder(partition), home.last_state.among([partition])
    known = {"contracts", *(verdict.build_id for verdict in verdicts_of(stored))}
    for key in keys:
        owner = key.removeprefix(f"{folder}/").partition("/")[0]
        if stored and owner not in known and owner[:1].isdigit():
            home.store.delete(key)


def revise(home: Home, build: Build, files: Mapping[str, Path], unchanged: Iterable[str] = ()) -> Build:
    """Store a build's next revision, of new `files` and `unchanged` ones, and give its record."""
    revised = build.model_copy(update={"revision": build.revision + 1}, deep=True)
    upload_files(home, revised, files)
    for name in set(unchanged) - files.keys():
        with suppress(FileNotFoundError):  # it stays deleted
            home.store.copy(layout.build_file(build, name), layout.build_file(revised, name))
    return revised


def profile_file(profile: Profile, scratch: Path) -> dict[str, Path]:
    (path := scratch / uuid4().hex).write_bytes(profile.to_json())
    return {PROFILE: path}


def bare_profile(
    home: Home,
    build: Build,
    scratch: Path,
    hidden: Collection[str] = (),
    *,
    keep_other_text: bool = False,
    keep_extremes: bool = True,
) -> dict[str, Path]:
    """Write a build's profile with no text but codes, and with no value of the `hidden` columns.

    Give the file under its name, or nothing if the profile is bare already.
    """
    stored = None
    with suppress(StoreError):
        stored = (
            home.read(Profile, layout.build_file(build, PROFILE)) if PROFILE in build.files else Profile()
        )
    profile, emptied = (stored or Profile()).model_copy(deep=True), set()
    for column in profile.columns:
        counts = column.tallies["value"].counts if "value" in column.tallies else {}
        is_figure = column.type.startswith(("integer", "number", "boolean", "date", "timestamp"))
        if not keep_extremes:  # the least and the greatest value are each one row's
            inner = column.quantiles[1:-1]
            column.quantiles = [*inner[:1], *inner, *inner[-1:]]
        if column.name.lower() in map(str.lower, hidden):
            column.quantiles, column.mean, column.sizes = [], None, {}
            column.by_segment, column.by_entity = [], []
        elif keep_other_text or is_figure or (counts and codes_among(column.name, counts) == counts.keys()):
            continue
        emptied.add(column.name)
        for measure in ("value", "character"):
            column.tallies.pop(measure, None)
    kept = [n for n, segment in enumerate(profile.segments) if segment.column not in emptied]
    profile.segments = [profile.segments[n] for n in kept]
    if emptied.intersection(profile.entity_key):
        profile.entity_key, profile.entities = [], []
    for column in profile.columns:
        column.by_segment = [column.by_segment[n] for n in kept if column.by_segment]
        column.by_entity = column.by_entity if profile.entities else []
    return {} if profile == stored else profile_file(profile, scratch)


def rewrite_evidence(home: Home, verdicts: Iterable[Verdict], rewrite: Callable[[Report], Report]) -> None:
    """Change some builds' evidence, and delete the bundles and cached profiles that repeat it. Those are made again."""
    bundles, cached = set(), dict[str, list[Path]]()
    for path in home.cached_profiles.glob("*.json"):
        cached.setdefault(path.stem.rpartition("-")[0], []).append(path)
    with home.store.lock("views"):
        for verdict in verdicts:
            text = report_text(rewrite(read_report(home, verdict)))
            key = layout.build_file(verdict, layout.REPORT)
            if (bundle := layout.bundle(verdict.partition)) not in bundles:
                home.store.delete(bundle)
                bundles.add(bundle)
            for path in cached.get(verdict.build_id, ()):
                path.unlink(missing_ok=True)
            if text != home.store.get(key):
                home.store.put(key, text)
