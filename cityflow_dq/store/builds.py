"""Put a build's files into a home, and clear away those of attempts that were never committed."""

from collections.abc import Mapping
from pathlib import Path

from cityflow_dq.contract import Contract
from cityflow_dq.fingerprint import fingerprint
from cityflow_dq.partitions import Partition
from cityflow_dq.store import layout
from cityflow_dq.store.evidence import verdicts_of
from cityflow_dq.store.home import Home
from cityflow_dq.store.records import Build, Change, StoredContract, StoredFile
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
