"""Find what is wrong with a contract, without reading any data."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from fractions import Fraction
from pathlib import Path

from cityflow_dq.checks.base import did_you_mean
from cityflow_dq.checks.measures import Measure
from cityflow_dq.contract import Contract, load_contract
from cityflow_dq.contract.document import Document, Where, locate
from cityflow_dq.contract.load import contract_of, read_documents
from cityflow_dq.engine.bind import sql_problems
from cityflow_dq.errors import ContractError, StoreError
from cityflow_dq.monitor.holidays import occasion_of
from cityflow_dq.results import Record
from cityflow_dq.sql import connect
from cityflow_dq.store.home import Home
from cityflow_dq.store.index import Index

Findings = Iterator[tuple[Where, str]]


class LintReport(Record):
    errors: list[str] = []  # the contract cannot be used until these are put right
    warnings: list[str] = []
    checks: int = 0  # declared or inherited; the built-in ones are not counted


def lint(contract: str | Path, *, home: Home | None = None, earlier: str | Path | None = None) -> LintReport:
    """Given a `home` or an `earlier` contract, it also warns of history that would be orphaned."""
    try:
        documents = read_documents(contract)
        loaded = contract_of(documents)
    except ContractError as error:
        return LintReport(errors=str(error).splitlines())
    unbound = _unbound_sql(loaded)
    unchecked = [where for where, problem in unbound.items() if problem.startswith("Permission Error")]
    errors = [*((at, problem) for at, problem in unbound.items() if at not in unchecked), *_holidays(loaded)]
    warnings = [(where, "it reads a file, so it was not checked; consider a lookup") for where in unchecked]
    warnings += [*_expired_waivers(loaded), *_idle_thresholds(loaded)]
    report = LintReport(errors=_located(documents, errors), checks=len(loaded.checks))
    try:
        warnings += _orphans(loaded, home, earlier)
    except (ContractError, StoreError) as error:
        report.errors.append(f"There is nothing to compare with: {' '.join(str(error).splitlines())}")
    report.warnings = _located(documents, warnings)
    return report


def _located(documents: Sequence[Document], findings: Iterable[tuple[Where, str]]) -> list[str]:
    # What concerns the contract as a whole is said of the file that was given.
    lines = (f"{locate(documents, at) if at else documents[0].path}: {message}" for at, message in findings)
    return list(dict.fromkeys(lines))


def _unbound_sql(contract: Contract) -> dict[Where, str]:
    with connect() as con:
        con.execute("SET enable_external_access = false")
        return sql_problems(con, contract)


def _holidays(contract: Contract) -> Findings:
    try:
        occasion_of(contract.now().date(), contract.holidays)
    except ContractError as error:
        yield ("holidays",), " ".join(str(error).removeprefix("holidays: ").splitlines())


def _expired_waivers(contract: Contract) -> Findings:
    for n, waiver in enumerate(contract.waivers):
        if waiver.expires < contract.now().date():
            message = f"the waiver of {waiver.check} expired on {waiver.expires}; renew or remove it"
            yield ("waivers", n, "expires"), message


def _idle_thresholds(contract: Contract) -> Findings:
    for name, check in contract.checks.items():
        warn, fail = check.warn_above, check.fail_above
        if isinstance(check, Measure) and not check.by and any(type(n) is int and n for n in (warn, fail)):
            yield ("checks", name), "without `by` one group can fail, so no count over 0 is ever exceeded"
        if warn is None or fail is None or not (type(warn) is type(fail) or fail == 0):
            continue
        if Fraction(str(warn).rstrip("%")) > Fraction(str(fail).rstrip("%")):
            yield ("checks", name), f"it never warns: warn_above ({warn}) is over fail_above ({fail})"


def _orphans(contract: Contract, home: Home | None, earlier: str | Path | None) -> Findings:
    if home and (catalog := Index(home).catalog()):
        yield from _moved_table(contract, catalog.raw, catalog.time_column)
        yield from _lost_checks(contract, catalog.checks, catalog.renames)
    if earlier:
        before = load_contract(earlier)
        yield from _moved_table(contract, before.raw, before.time_column)
        yield from _lost_checks(contract, list(before.all_checks), {})


def _moved_table(contract: Contract, raw: str, time_column: str | None) -> Findings:
    if (raw, time_column) != (contract.raw, contract.time_column):
        was, now = (
            f"{table} by {column or 'no time column'}"
            for table, column in ((raw, time_column), (contract.raw, contract.time_column))
        )
        yield (), f"{was} becomes {now}, which needs a new home; the history stays in the old one"


def _lost_checks(contract: Contract, names: Sequence[str], renames: Mapping[str, str]) -> Findings:
    carried = {former for check in contract.checks.values() for former in check.renamed_from}
    new = [name for name, check in contract.checks.items() if name not in names]
    for name in names:
        if name not in contract.all_checks and name not in carried and name not in renames:
            heir = did_you_mean(name, new).replace("did you mean", "is it now")
            advice = f"If it was renamed{heir}, add `renamed_from: {name}` to the new check"
            yield (), f"the check {name} is gone, which orphans its history. {advice}"
