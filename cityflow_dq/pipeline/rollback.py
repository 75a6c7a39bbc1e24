"""Move a day's pointer back to an earlier build, or withdraw what it serves."""

from datetime import UTC, datetime

from cityflow_dq.contract import Contract
from cityflow_dq.errors import UsageError
from cityflow_dq.pipeline.dataset import Dataset
from cityflow_dq.pipeline.holdings import parts_fingerprint
from cityflow_dq.pipeline.plan import DayPlan
from cityflow_dq.pipeline.status import dataset_status
from cityflow_dq.results import Day, Report, Rollback
from cityflow_dq.store.builds import move_pointer, rolled_back_from
from cityflow_dq.store.commit import Workspace
from cityflow_dq.store.index import REPORT, Index
from cityflow_dq.store.records import DayState, Manifest, StoredRollback
from cityflow_dq.store.views import refresh_warehouse

UNBUILT_SOURCE = (
    "The source has a newer version of these rows, which has never been built and is held back too. "
    "If it is the right one, run with --force."
)


def roll_back(
    dataset: Dataset, day: Day, reason: str, by: str, *, to: str | None = None, withdraw: bool = False
) -> Report:
    """Put an earlier build of the day in service, or with `withdraw` none, and give the day's report.

    It holds until the source's rows change; or, if the earlier build has the same rows, until any input does.
    """
    if not reason.strip():
        raise UsageError("Say why with --reason: it is kept with the day.")
    if to and withdraw:
        raise UsageError("Give --to or --withdraw, not both.")
    contract, home, index = dataset.contract, dataset.home, Index(dataset.home)
    if not index.state(day):
        raise UsageError(f"{_name(day)} has not been built in {home.root}. See `cityflow-dq status`.")
    (plan,) = dataset_status(dataset, [day], read_new_files=True).plans
    with home.explaining_errors(), Workspace(home) as workspace:
        with workspace.commit() as commit:
            earlier = index.state(day)
            if earlier is None or plan.state is None or earlier.pointer != plan.state.pointer:
                raise UsageError(
                    f"{_name(day)} has just been changed by another command. Look, and try again."
                )
            state = _withdrawn(contract, earlier) if withdraw else _restored(contract, index, earlier, to)
            state.rollback = Rollback(
                reason=reason.strip(),
                by=by,
                at=datetime.now(UTC),
                from_build=earlier.build_id,
                withdrawn=withdraw,
            )
            _hold(contract, state, plan, earlier, state.rollback.at)
            names = () if withdraw else state.files.keys() - {REPORT}
            files = {name: index.build_file(day, state.build_id, name) for name in names}
            entry = StoredRollback(**dict(state.rollback), day=day, to_build=state.build_id)
            commit.write(entry.model_dump_json(), index.rollback_file(entry))
            move_pointer(commit, index, earlier, state, files, report := index.report(state))
        refresh_warehouse(workspace)
    if state.inputs.source != earlier.inputs.source:
        report.notes.append(UNBUILT_SOURCE)
    return report


def _name(day: Day) -> str:
    return str(day or "The table")


def _hold(contract: Contract, state: DayState, plan: DayPlan, earlier: DayState, at: datetime) -> None:
    """Make the state current for today's inputs, and safe from a run that began before it."""
    state.accepted = plan.fingerprints or earlier.inputs
    state.reading = contract.reading_fingerprint
    state.sources = [ledger.name for ledger in plan.ledgers] or earlier.sources
    state.held_parts = parts_fingerprint(plan.ledgers)
    state.inputs_at, state.outdated, state.used_lookups, state.republished = at, [], "", True


def _withdrawn(contract: Contract, state: DayState) -> DayState:
    served = {contract.clean, *contract.summaries} & state.files.keys()
    if not served:
        raise UsageError(f"{_name(state.day)} has no clean rows in service, so there is nothing to withdraw.")
    return state.model_copy(
        update={
            "status": "withdrawn",
            "files": {name: file for name, file in state.files.items() if name not in served},
            "left_behind": [name for name in state.left_behind if name not in served],
            "pending": [],
            "blocked_by": [],  # or else other days' builds could free it, and so end the withdrawal
            "published_totals": {},
        }
    )


def _restored(contract: Contract, index: Index, current: DayState, to: str | None) -> DayState:
    """Give the state that the chosen build left, after seeing that all its files are whole."""
    builds = {manifest.build_id: manifest for manifest in index.builds(current.day)}
    listing = 'See `cityflow-dq sql "FROM builds"`.'
    if to is None:
        target = _previous(contract, index, current, builds)
        if target is None:
            other = f"--to {current.build_id}" if current.status == "withdrawn" else "--withdraw"
            raise UsageError(f"{_name(current.day)} has no earlier published build. Use {other}. {listing}")
    elif (target := builds.get(to)) is None:
        raise UsageError(f"{_name(current.day)} has no build {to!r}. {listing}")
    elif not _is_whole(target):
        raise UsageError(f"The build {to} was blocked or partial, so it cannot be put in service. {listing}")
    elif (to, "published") == (current.build_id, current.status) and not index.damage(current, thorough=True):
        raise UsageError(f"The build {to} is in service already.")
    # A table that the contract had lost by then is an earlier build's, and does not come back.
    stored = target.state.files if target.state else {}
    files = {
        name: file for name, file in stored.items() if name != REPORT and file.build_id == target.build_id
    }
    paths = {name: index.build_file(current.day, target.build_id, name) for name in files}
    if target.state is None or any(file.damage(paths[name], thorough=True) for name, file in files.items()):
        raise UsageError(
            f"The tables of the build {target.build_id} are no longer whole: they were pruned by keep_builds, "
            f"damaged, or replaced before builds were kept. Choose another with --to, or use --withdraw. {listing}"
        )
    return target.state.model_copy(update={"files": files})


def _is_whole(build: Manifest) -> bool:
    return build.status == "published" and not (build.state and build.state.pending)


def _previous(
    contract: Contract, index: Index, current: DayState, builds: dict[str, Manifest]
) -> Manifest | None:
    """Find the published build that was in service before the current one.

    Any that a person has rolled back from is passed over. So is the build that a blocked day still serves, if
    it has the very rows that a new rule then blocked.
    """
    distrusted = rolled_back_from(index, current.day)
    served = builds.get(current.files[contract.clean].build_id) if contract.clean in current.files else None
    its_rows = served.state.fingerprints.source if served and served.state else None
    if served and current.status == "blocked" and its_rows == current.fingerprints.source:
        distrusted.add(served.build_id)
    build = builds.get(current.build_id)
    while build := builds.get(build.previous) if build and build.previous else None:
        if _is_whole(build) and build.build_id not in distrusted:
            return build
    return None
