"""A dataset is a home, with the contract, source and lookups that were given or that it remembers."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from cityflow_dq.checks.base import did_you_mean
from cityflow_dq.contract import Contract
from cityflow_dq.contract.load import LookupColumns, load_with_text, shipped_names, standalone_yaml
from cityflow_dq.defaults import DEFAULT_CONTRACT, DEFAULT_HOME
from cityflow_dq.errors import UsageError
from cityflow_dq.places import anchored
from cityflow_dq.secrets import mask, mask_address
from cityflow_dq.store import layout
from cityflow_dq.store.home import Home
from cityflow_dq.store.records import ServedBy, Settings

Place = str | Path


@dataclass(frozen=True)
class Dataset:
    """One table's home, contract and places. A place is as it was typed, so it may hold a `${NAME}`."""

    home: Home
    contract: Contract
    source: str | None = None  # None for the contract's own place
    lookups: Mapping[str, str] = field(default_factory=dict)
    contract_place: str | None = None  # None for a contract written in Python
    publish_to: str | None = None
    contract_text: str = ""
    implied: Mapping[str, str | bool] = field(default_factory=dict)  # contract keys that Dagster gave
    name: str | None = None  # this and the next three are set in a project
    project_file: Path | None = None
    declared_publish_to: str | None = None  # the project file's, which ends when it leaves that file
    upstream: Mapping[str, "Dataset"] = field(default_factory=dict)  # by the name of the lookup that uses it
    dagster: ServedBy | None = None  # set by `build_definitions`

    @property
    def served_by(self) -> ServedBy:
        return self.dagster or (self.home.settings or Settings()).dagster

    @property
    def source_place(self) -> str:
        if place := self.source or self.contract.source.place:
            return place
        raise UsageError(
            f"The contract {self.contract.name} names no source. Give --source FILE, FOLDER or URL."
        )

    @property
    def is_landed(self) -> bool:
        """Whether the source is a Dagster asset, whose values are saved in the home."""
        return self.source == self.home.location(layout.LANDING)

    @cached_property
    def all_upstream(self) -> dict[str | None, "Dataset"]:
        """The datasets that it looks up, directly or through others, by name."""
        further = {
            name: each for direct in self.upstream.values() for name, each in direct.all_upstream.items()
        }
        return further | {each.name: each for each in self.upstream.values()}

    def implying(self, keys: Mapping[str, str | bool]) -> "Dataset":
        """Give the contract those of these keys, such as `timezone`, that it does not state itself."""
        stated = self.contract.model_fields_set - self.implied.keys()
        implied = {**self.implied, **{key: value for key, value in keys.items() if key not in stated}}
        contract = self.contract if implied == self.implied else self.contract.model_copy(update=implied)
        _require_same_table(self.home, contract)
        return replace(self, contract=contract, implied=implied)

    def require_rows(self, command: str) -> None:
        if not self.contract.store_rows:
            raise UsageError(
                f"{command} needs stored rows, and the contract {self.contract.name} has `store_rows: false`, "
                "so only results are kept. Change the table where it is."
            )

    def remember(self) -> None:
        """Store the options in the home, so that later commands need only --home."""
        home, declared = self.home, self.declared_publish_to
        publish_to = None if self.publish_to == declared else self.publish_to
        settings = Settings(
            contract=self.contract_place and self._portable(self.contract_place),
            source=self.source and self._portable(self.source),
            lookups={name: self._portable(place) for name, place in self.lookups.items()},
            publish_to=publish_to and self._without_secret(publish_to),
            project=str(self.project_file) if self.project_file else None,
            project_publish_to=declared if declared and mask_address(declared) == declared else None,
            implied=dict(self.implied),
            dagster=self.served_by,
        )
        # This machine's copies must not take the place of the files that they stand for.
        if not home.is_folder:
            earlier = home.settings or Settings()
            if Path(self.contract_place or "").is_relative_to(home.local):
                settings.contract = earlier.contract
            if self.project_file and self.project_file.is_relative_to(home.parent.local):
                settings.project = earlier.project
        home.remember(settings, standalone_yaml(self.contract).encode())

    def _portable(self, place: str) -> str:
        if Path(place).is_relative_to(str(self.home)):
            return f"./{Path(place).relative_to(str(self.home)).as_posix()}"
        return self._without_secret(place)

    def _without_secret(self, place: str) -> str:
        """Refuse a typed password for a home in a bucket, where everyone who can read the data could read it."""
        if not self.home.is_folder and "://" in place and mask_address(place) != place:
            raise UsageError(
                f"{mask_address(place)} holds a secret, which {self.home} would keep where others can read it. "
                "Write ${NAME} in its place, and set that environment variable."
            )
        return place


def open_dataset(
    home: Place | Home | None = None,
    contract: Place | Contract | None = None,
    source: Place | None = None,
    lookups: Mapping[str, Place] | None = None,
    publish_to: str | None = None,
    *,
    lookup_columns: LookupColumns | None = None,
) -> Dataset:
    """Open a dataset, taking what is not given from the home's settings. Nothing is written."""
    opened = Home.at(home or DEFAULT_HOME)
    stored, contract = remembered(opened), contract or remembered_contract(opened)
    loaded, text = load_with_text(contract, lookup_columns=lookup_columns)
    kept = {name: place for name, place in stored.lookups.items() if name in loaded.lookups}
    return Dataset(
        opened,
        loaded,
        source=anchored(source) if source else stored.source,
        lookups=kept | given_lookups(loaded, lookups),
        contract_place=None if isinstance(contract, Contract) else contract_place(contract, Path.cwd()),
        publish_to=anchored(publish_to) if publish_to else stored.publish_to,
        contract_text=mask(text),
    ).implying(stored.implied)


def remembered(home: Home) -> Settings:
    """Read the home's settings, making their places absolute. An absent contract is the bucket's copy."""
    stored = home.settings or Settings(contract=DEFAULT_CONTRACT)

    def absolute(place: str) -> str:
        is_in_bucket = place.startswith("./") and not home.is_folder
        return home.location(place.removeprefix("./")) if is_in_bucket else anchored(place, home.local)

    contract = stored.contract and contract_place(stored.contract, home.local)
    is_here = contract and (contract in shipped_names() or Path(contract).is_file())
    if not is_here and home.contract_copy:
        contract = str(home.contract_copy)
    elif not (is_here or home.is_folder) and (stored.contract or "").startswith("./"):
        contract = str(home.store.file(str(stored.contract).removeprefix("./")))
    lookups = {name: absolute(place) for name, place in stored.lookups.items()}
    return stored.model_copy(
        update={"contract": contract, "source": stored.source and absolute(stored.source), "lookups": lookups}
    )


def remembered_contract(home: Home) -> str:
    if place := remembered(home).contract:
        return place
    raise UsageError(f"The contract of {home} was written in Python. Give it, or its YAML with --contract.")


def contract_place(contract: Place, base: Path) -> str:
    return str(contract) if str(contract) in shipped_names() else anchored(contract, base)


def parse_lookups(options: Iterable[str]) -> dict[str, str]:
    """Parse options of the form NAME=PLACE. Several in one are separated by semicolons."""
    lookups = {}
    for option in options:
        for pair in filter(None, re.split(r";(?=\w+=)", option)):
            name, _, place = pair.partition("=")
            if not (name and place):
                raise UsageError(f"--lookup takes NAME=PLACE, such as zones=zones.csv, not {pair!r}.")
            lookups[name] = place
    return lookups


def given_lookups(contract: Contract, lookups: Mapping[str, Place] | None) -> dict[str, str]:
    for name in lookups or {}:
        if name not in contract.lookups:
            raise UsageError(
                f"The contract {contract.name} has no lookup {name!r}{did_you_mean(name, contract.lookups)}. "
                f"It has: {', '.join(contract.lookups) or 'none'}."
            )
    return {name: anchored(place) for name, place in (lookups or {}).items()}


def _require_same_table(home: Home, contract: Contract) -> None:
    if not (catalog := home.catalog):
        return
    was, now = (f"{each.raw} by {each.time_column or 'no time column'}" for each in (catalog, contract))
    old, new = catalog.grain, contract.grain
    is_divided_alike = old.length == new.length and (old.length != "week" or old.week_start == new.week_start)
    if was == now and (is_divided_alike or not contract.time_column):
        return
    if not home.needs_migration and not any(
        each.pointer.serves for each in home.last_state.partitions.values()
    ):
        return
    if was != now:
        raise UsageError(
            f"{home} holds {was}, but the contract {contract.name} gives {now}. "
            "A home holds one dataset: give another --home, or the same `rows` and `time_column`."
        )
    raise UsageError(
        f"{home} is partitioned by {old.length}, and the contract {contract.name} divides it otherwise. "
        "Changing `partition` or `week_start` needs a new home: give another --home."
    )
