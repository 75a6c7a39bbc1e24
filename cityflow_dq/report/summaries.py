"""Read each summary's largest groups, over all partitions in service and for the latest one."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

import duckdb

from cityflow_dq.contract import Aggregate, Contract, Summary
from cityflow_dq.engine.session import Session
from cityflow_dq.engine.summary import summary_query
from cityflow_dq.partitions import Partition
from cityflow_dq.pipeline.dataset import Dataset
from cityflow_dq.pipeline.lookups import published_lookups
from cityflow_dq.privacy import sensitive_columns
from cityflow_dq.quotes import HIDDEN
from cityflow_dq.report.facts import DatasetFacts, PartitionFacts
from cityflow_dq.results import Total, add_totals
from cityflow_dq.sql import INTERNAL_PREFIX, Connection, connect, ident, read_parquet

_MOST_GROUPS = 12  # each has a chart, which adds to the page's size
_COMBINED_BY = {"count": "sum", "sum": "fsum", "min": "min", "max": "max"}  # medians cannot be combined
_SUM, _COUNT = f"{INTERNAL_PREFIX}sum", f"{INTERNAL_PREFIX}count"
GroupKey = tuple[str | None, ...]  # a group's values, as text


@dataclass(frozen=True)
class Group:
    key: GroupKey
    measures: dict[str, float | None]  # without those of sensitive columns
    trend: dict[Partition, float | None]  # the first measure in each partition


@dataclass(frozen=True)
class SummaryFacts:
    name: str
    declared: Summary
    outdated: list[Partition]  # left out, since readers still get an earlier build of them
    partitions: list[Partition] = field(default_factory=list)
    overall: list[Group] = field(default_factory=list)
    latest: list[Group] = field(default_factory=list)
    groups: int = 0  # how many there are, including those not shown
    problem: str | None = None


def read_summaries(dataset: Dataset, facts: DatasetFacts) -> list[SummaryFacts]:
    return [_read(dataset, facts, name) for name in dataset.contract.summaries]


def quarantined_totals(contract: Contract, facts: DatasetFacts) -> dict[str, Total]:
    """Add up the summaries' counts and sums over the rows in quarantine."""
    totals: dict[str, Total] = {}
    for each in facts.built.values():
        for name, total in each.report.quarantined_totals.items():
            totals[name] = add_totals(totals.get(name, 0), total)
    return shown_totals(contract, totals)


def shown_totals(contract: Contract, totals: Mapping[str, Total]) -> dict[str, Total]:
    """Leave out totals that were stored before their column was marked as sensitive."""
    sensitive = sensitive_columns(contract)
    return {name: total for name, total in totals.items() if name.split(".")[-1] not in sensitive}


def _read(dataset: Dataset, facts: DatasetFacts, name: str) -> SummaryFacts:
    home, contract = dataset.home, dataset.contract
    builds = {key: build for key, each in facts.built.items() if (build := each.stored.serving(name))}
    outdated = [key for key in builds if name in facts.built[key].stored.pointer.left_behind]
    files = {
        key: home.build_file(build, name)
        for key, build in builds.items()
        if key not in outdated and name in build.files and not home.build_harm(build, name)
    }
    found = SummaryFacts(name, contract.summaries[name], outdated)
    if not files:
        return replace(found, problem="No present build has published it.")
    try:
        with connect() as con:
            reader = _SummaryReader(con, dataset, name, facts)
            overall, groups = reader.largest_groups(files)
            latest, _ = reader.largest_groups(dict([*files.items()][-1:]))
    except duckdb.Error:
        problem = f"Its files do not fit this contract until the {contract.partition}s are run again."
        return replace(found, problem=problem)
    return replace(found, partitions=list(files), overall=overall, latest=latest, groups=groups)


class _SummaryReader:
    """Combines a summary's files over partitions."""

    def __init__(self, con: Connection, dataset: Dataset, name: str, facts: DatasetFacts) -> None:
        self.con, self.dataset, self.name, self.facts = con, dataset, name, facts
        self.summary, self.sensitive = dataset.contract.summaries[name], sensitive_columns(dataset.contract)
        measures = self.summary.measures
        self.measures = {key: each for key, each in measures.items() if each.column not in self.sensitive}
        self.count = next((key for key, each in measures.items() if each.function == "count"), None)
        group_columns = ", ".join(f"{ident(each)}::VARCHAR" for each in self.summary.group_by)
        self.key_sql = f"[{group_columns}]::VARCHAR[]"

    def largest_groups(self, files: Mapping[Partition, Path]) -> tuple[list[Group], int]:
        """Return the groups with the largest first measure, and the number of all groups."""
        contract, is_one = self.dataset.contract, len(files) == 1
        functions = {
            ident(name): "any_value" if is_one else _COMBINED_BY.get(each.function)
            for name, each in self.measures.items()
        }
        figures = ", ".join(f"{how}({name})::DOUBLE" if how else "NULL" for name, how in functions.items())
        partition = contract.grain.key_sql(ident(self.summary.day_column))
        rows = self.con.execute(
            f"""SELECT {self.key_sql}, [{figures}]::DOUBLE[], list(({partition})::VARCHAR),
                    list({next(iter(functions), "NULL")}::DOUBLE), count(*) OVER ()
                FROM {read_parquet(*files.values())} GROUP BY 1 ORDER BY 2 DESC, 1 LIMIT {_MOST_GROUPS}"""
        ).fetchall()
        means = {
            name: self._means(name, each.column or "", files)
            for name, each in self.measures.items()
            if each.function == "mean" and not is_one
        }
        groups = []
        for key, values, partitions, firsts, _ in rows:
            measures = dict(zip(self.measures, values, strict=True))
            measures |= {name: by_group.get(tuple(key)) for name, by_group in means.items()}
            columns = zip(self.summary.group_by, key, strict=True)
            shown = tuple(HIDDEN if column in self.sensitive else value for column, value in columns)
            groups.append(Group(shown, measures, dict(zip(partitions, firsts, strict=True))))
        return groups, rows[0][-1] if rows else 0

    def _means(
        self, measure: str, column: str, files: Mapping[Partition, Path]
    ) -> dict[GroupKey, float | None]:
        """Compute each group's mean over all partitions.

        A partition's mean is weighted by its count of rows. That is right only if the column has no nulls, so
        any other partition is added up again from its clean rows.
        """
        recounted = self._clean_files_to_recount(column, [self.facts.built[each] for each in files])
        parts = [self._sums_and_counts(column, list(recounted.values()))] if recounted else []
        if without_nulls := [file for partition, file in files.items() if partition not in recounted]:
            mean, count = ident(measure), ident(self.count or "")
            parts.append(
                f"""SELECT {self.key_sql} AS key, {mean}::DOUBLE * {count} AS total, {count} AS n
                    FROM {read_parquet(*without_nulls)} WHERE {mean} IS NOT NULL"""
            )
        query = f"SELECT key, fsum(total) / nullif(sum(n), 0) FROM ({' UNION ALL '.join(parts)}) GROUP BY 1"
        return {tuple(key): mean for key, mean in self.con.execute(query).fetchall()}

    def _clean_files_to_recount(self, column: str, partitions: list[PartitionFacts]) -> dict[Partition, Path]:
        """Find the clean rows of the partitions whose stored mean cannot be weighted by their count of rows."""
        home, clean = self.dataset.home, self.dataset.contract.clean
        files = {}
        for each in partitions:
            with_nulls = each.report.averaged_with_nulls
            may_have_nulls = with_nulls is None or column in with_nulls
            if (may_have_nulls or not self.count) and (file := home.served_file(each.stored, clean)):
                files[each.partition] = file
        if not self.count:
            return files
        # Older builds do not say whether they have nulls, and a file's statistics tell without reading its rows.
        nulls = f"WHERE {ident(column)} IS NULL LIMIT 1"
        return {
            partition: file
            for partition, file in files.items()
            if self.con.execute(f"SELECT 1 FROM {read_parquet(file)} {nulls}").fetchall()
        }

    def _sums_and_counts(self, column: str, files: list[Path]) -> str:
        """Write a query for each group's sum and count of a column's values, grouped as the summary is."""
        contract = self.dataset.contract
        measures = {_SUM: Aggregate(function="sum", column=column), _COUNT: Aggregate(function="count")}
        counting = self.summary.model_copy(update={"measures": measures, "decimals": 6})
        session = Session(self.con, contract, published_lookups(self.dataset), contract.now())
        rows = f"(FROM {read_parquet(*files)} WHERE {ident(column)} IS NOT NULL)"
        changed = contract.model_copy(update={"summaries": {self.name: counting}})
        query = summary_query(changed, self.name, rows, session.scope(rows))
        return f"SELECT {self.key_sql} AS key, {_SUM}::DOUBLE AS total, {_COUNT} AS n FROM ({query})"
