"""Store immutable builds, move a day's pointer between them, and prune their tables."""

from collections.abc import Mapping
from pathlib import Path

from cityflow_dq.contract import Contract
from cityflow_dq.fingerprint import fingerprint
from cityflow_dq.results import Day, Report
from cityflow_dq.store.commit import Commit
from cityflow_dq.store.index import MANIFEST, REPORT, Index
from cityflow_dq.store.records import DayState, Manifest, StoredContract, StoredFile


def store_build(commit: Commit, index: Index, manifest: Manifest, files: Mapping[str, Path]) -> None:
    """Put a build's files, by name, into its own folder with its manifest."""
    day, build_id = manifest.day, manifest.build_id
    for name, path in files.items():
        commit.link(path, index.build_file(day, build_id, name))
    commit.write(manifest.model_dump_json(), index.build_file(day, build_id, MANIFEST))


def stored_contract(contract: Contract, text: str) -> StoredContract:
    parts = contract.meanings()
    return StoredContract(name=fingerprint(text, parts), text=text, parts=parts)


def store_contract(commit: Commit, index: Index, contract: StoredContract) -> str:
    """Keep a contract's text once for all the builds that use it, and give the name that they refer to."""
    if not (path := index.contract_file(contract.name)).exists():
        commit.write(contract.model_dump_json(), path)
    return contract.name


def move_pointer(
    commit: Commit,
    index: Index,
    earlier: DayState | None,
    state: DayState,
    files: Mapping[str, Path],
    report: Report,
) -> None:
    """Make `state` the day's, with `files` and the report at their published paths."""
    for name, path in files.items():
        commit.link(path, index.file_of(name, state.day))
    written = commit.write(report.model_dump_json(indent=1) + "\n", index.file_of(REPORT, state.day))
    state.files[REPORT] = StoredFile.of(written, build_id=state.build_id)
    for name in earlier.files.keys() - state.files.keys() if earlier else ():
        commit.remove(index.file_of(name, state.day))
    index.put_states(commit, [state])  # last, so that a reader never finds a pointer without its build


def rolled_back_from(index: Index, day: Day) -> set[str]:
    """Name the builds that a person has left for an earlier one, or withdrawn, and has not put back since."""
    builds = set()
    for entry in index.rollbacks(day):
        if entry.to_build <= entry.from_build:
            builds.add(entry.from_build)
        if not entry.withdrawn:
            builds.discard(entry.to_build)
    return builds


def prune(commit: Commit, index: Index, state: DayState, keep: int) -> None:
    """Remove the tables of all but `keep` of the day's builds and those that it serves.

    The oldest go first, but blocked ones before any that a rollback could return to.
    """

    def worth(build_id: str) -> tuple[bool, str]:
        manifest = index.manifest(state.day, build_id)
        return manifest is not None and manifest.status == "published", build_id

    folder = index.home.build_folder(state.day, state.build_id).parent
    others = {path.parent.name for path in folder.glob("*/*.parquet")} - {state.build_id}
    if len(others) < keep:
        return
    served = {state.build_id, *(file.build_id for file in state.files.values())}
    for build_id in set(sorted(others, key=worth, reverse=True)[keep - 1 :]) - served:
        for path in (folder / build_id).glob("*.parquet"):
            commit.remove(path)
