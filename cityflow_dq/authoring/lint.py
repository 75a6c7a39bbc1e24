"""Find what is wrong with a contract, without reading any data."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from difflib import get_close_matches
from fractions import Fraction
from pathlib import Path
from typing import Annotated

from pydantic import PlainSerializer

from cityflow_dq.authoring.changes import ChangeKind, ContractChange, changes_between
from cityflow_dq.checks.measures import Measure
from cityflow_dq.contract import Contract, builtin
from cityflow_dq.contract.document import Document, Where, line_of, problem_at, read_document
from cityflow_dq.contract.load import SHIPPED, contract_of, read_documents, shipped_names
from cityflow_dq.engine.bind import sql_problems
from cityflow_dq.errors import ContractError, Problem, StoreError
from cityflow_dq.monitor.holidays import occasion_of
from cityflow_dq.partitions import Grain
from cityflow_dq.pipeline.project import lookup_columns, open_project, read_project
from cityflow_dq.results import Record
from cityflow_dq.store.home import Home

Complaints = Iterator[tuple[Where, str]]  # each is a key of the contract, and what is wrong there
Problems = list[Annotated[Problem, PlainSerializer(str)]]  # in JSON, each is one line of text


class LocatedChange(Record):
    """A change since the earlier contract. A removed key has the line of the key that held it."""

    kind: ChangeKind
    key: str
    message: str
    file: str
    line: int


class LintReport(Record):
    """What is wrong with a contract, and how it differs from an earlier one."""

    errors: Problems = []  # the contract cannot be used until these are put right
    warnings: Problems = []
    checks: int = 0  # declared or inherited; the built-in ones are not counted
    changes: list[LocatedChange] = []


def lint(
    contract: str | Path,
    *,
    home: Home | None = None,
    earlier: str | Path | None = None,
    project: Path | None = None,
    earlier_project: Path | None = None,
) -> LintReport:
    """Validate a contract, and compare it with the history in a `home` and with an `earlier` version."""
    try:
        documents = read_documents(contract)
        loaded = contract_of(documents, lookup_columns(project) if project else None)
    except ContractError as error:
        return LintReport(errors=list(dict.fromkeys(error.problems)))
    unbound, unchecked = sql_problems(loaded)
    warnings = [(where, "it reads a file, so it was not checked; consider a lookup") for where in unchecked]
    warnings += [*_expired_waivers(loaded), *_thresholds_without_effect(loaded)]
    errors = _located(documents, [*unbound.items(), *_unknown_calendar(loaded)])
    report = LintReport(errors=errors, checks=len(loaded.checks))
    try:
        before = load_earlier(earlier, earlier_project, contract, project) if earlier else None
        warnings += _lost_history(loaded, home, before)
    except (ContractError, StoreError) as error:
        cause = " ".join(str(error).splitlines())
        report.errors.append(Problem(f"There is nothing to compare with: {cause}"))
    else:
        if before:
            report.changes = [_with_line(documents, change) for change in changes_between(before, loaded)]
    report.warnings = _located(documents, warnings)
    return report


def _with_line(documents: Sequence[Document], change: ContractChange) -> LocatedChange:
    file, line = own_line(documents, change.where)
    key = ".".join(map(str, change.where))
    return LocatedChange(kind=change.kind, key=key, message=change.message, file=str(file), line=line)


def lint_project(
    file: Path, root: Home | None, earlier: str | None, only: str | None = None, contract: str | None = None
) -> dict[str, LintReport]:
    """Lint each dataset of a project, or `only` one, perhaps with another `contract`. `root` holds their homes."""
    entries = read_project(file)
    before, earlier_project = earlier_contracts(earlier, only)
    reports = {
        name: lint(
            contract or entry.contract,
            home=root.child(name) if root else None,
            earlier=before.get(name),
            project=file,
            earlier_project=earlier_project,
        )
        for name, entry in entries.items()
        if only in (None, name)
    }
    if not any(report.errors for report in reports.values()):
        project = open_project(file, root)  # this finds cycles, and lookups of datasets that do not exist
        if only:
            project.dataset(only)  # raises if there is no such dataset
    added_or_removed = before.keys() ^ entries.keys() if before and not only else set()
    for name in sorted(added_or_removed):
        _, line = line_of([read_document(file)], ("datasets", name))
        change = LocatedChange(
            kind="harmless" if name in entries else "breaking",
            key=f"datasets.{name}",
            message="was added" if name in entries else "was removed",
            file=str(file),
            line=line,
        )
        reports.setdefault(name, LintReport()).changes.append(change)
    return reports


def earlier_contracts(earlier: str | None, only: str | None) -> tuple[dict[str, str], Path | None]:
    """Find each dataset's earlier contract, and the project of those. `earlier` is a project or one contract."""
    if not earlier:
        return {}, None
    if only and (earlier in shipped_names() or "datasets" not in read_document(Path(earlier)).data):
        return {only: earlier}, None
    return {name: entry.contract for name, entry in read_project(earlier).items()}, Path(earlier)


def load_earlier(
    earlier: str | Path, its_project: Path | None, now: str | Path, project: Path | None
) -> Contract:
    """Load the earlier version of the contract `now`.

    A contract without a `name` is named after its file. So that a copy under another file name does not look like
    a rename, it takes the present name, unless it belongs to an earlier project.
    """
    documents, present = read_documents(earlier), read_documents(now)
    if not (its_project or any("name" in each.data for each in (*documents, *present))):
        documents[0].data["name"] = contract_of(present, lookup_columns(project) if project else None).name
    project = its_project or project
    return contract_of(documents, lookup_columns(project) if project else None)


def own_line(documents: Sequence[Document], where: Where) -> tuple[Path, int]:
    """Find a key's line in the user's own files, since a pull request cannot show one in a shipped contract."""
    return line_of([each for each in documents if each.path.parent != SHIPPED] or documents, where)


def key_of_check(contract: Contract, name: str) -> Where:
    """Find the key that gives rise to a check, which for a built-in one is the setting that it enforces."""
    if name in contract.checks:
        return ("checks", name)
    if name in (builtin.SCHEMA, builtin.UNKNOWN_COLUMNS, builtin.UNREADABLE_VALUE):
        return ("columns",)
    for lookup in contract.lookups:
        if name in (builtin.key_is_unique(lookup), builtin.is_readable(lookup)):
            return ("lookups", lookup)
    return (name,)


def _located(documents: Sequence[Document], complaints: Iterable[tuple[Where, str]]) -> list[Problem]:
    """Give each complaint its line. One about the whole contract names only the file."""
    problems = (
        problem_at(documents, at, text) if at else Problem(text, documents[0].path) for at, text in complaints
    )
    return list(dict.fromkeys(problems))


def _unknown_calendar(contract: Contract) -> Complaints:
    try:
        occasion_of(contract.now().date(), contract.holidays)
    except ContractError as error:
        yield ("holidays",), error.problems[0].message


def _expired_waivers(contract: Contract) -> Complaints:
    for n, waiver in enumerate(contract.waivers):
        if waiver.expires < contract.now().date():
            message = f"the waiver of {waiver.check} expired on {waiver.expires}; renew or remove it"
            yield ("waivers", n, "expires"), message


def _thresholds_without_effect(contract: Contract) -> Complaints:
    for name, check in contract.checks.items():
        warn, fail = check.warn_above, check.fail_above
        if isinstance(check, Measure) and not check.by and any(type(n) is int and n for n in (warn, fail)):
            message = "without `by` there is only one group, so no count over 0 is ever exceeded"
            yield ("checks", name), message
        are_comparable = type(warn) is type(fail) or fail == 0  # both counts, or both shares
        if warn is None or fail is None or not are_comparable:
            continue
        if Fraction(str(warn).rstrip("%")) > Fraction(str(fail).rstrip("%")):
            yield ("checks", name), f"it never warns: warn_above ({warn}) is over fail_above ({fail})"


def _lost_history(contract: Contract, home: Home | None, before: Contract | None) -> Complaints:
    if home and (catalog := home.catalog):
        yield from _needs_new_home(contract, catalog.raw, catalog.time_column, catalog.grain)
        yield from _lost_checks(contract, catalog.checks, catalog.renames)
    if before:
        yield from _needs_new_home(contract, before.raw, before.time_column, before.grain)
        yield from _lost_checks(contract, list(before.all_checks), {})


def _needs_new_home(contract: Contract, raw: str, time_column: str | None, grain: Grain) -> Complaints:
    advice = "which needs a new home; the history stays in the old one"
    if (raw, time_column) != (contract.raw, contract.time_column):
        was = f"{raw} by {time_column or 'no time column'}"
        now = f"{contract.raw} by {contract.time_column or 'no time column'}"
        yield (), f"{was} becomes {now}, {advice}"
    elif time_column and grain.length != contract.grain.length:
        change = f"a partition was one {grain.length} and becomes one {contract.partition}"
        yield ("partition",), f"{change}, {advice}"
    elif grain.length == "week" and grain.week_start != contract.grain.week_start:
        yield ("week_start",), f"weeks start on another day, {advice}"


def _lost_checks(contract: Contract, names: Sequence[str], renames: Mapping[str, str]) -> Complaints:
    carried = {former for check in contract.checks.values() for former in check.renamed_from}
    new = [name for name in contract.checks if name not in names]
    for name in names:
        if name not in contract.all_checks and name not in carried and name not in renames:
            hint = "".join(f" (is it now {similar!r}?)" for similar in get_close_matches(name, new, n=1))
            advice = f"If it was renamed{hint}, add `renamed_from: {name}` to the new check"
            yield (), f"the check {name} is gone, which orphans its history. {advice}"
