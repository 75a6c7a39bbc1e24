"""Store a build again without its erased rows: its tables, its summaries and its profile."""

from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from uuid import uuid4

from cityflow_dq.checks import SummaryMeasures
from cityflow_dq.engine.observe import observe_measures
from cityflow_dq.engine.profiler import profile_rows
from cityflow_dq.engine.session import Session
from cityflow_dq.engine.summary import summary_query, totals
from cityflow_dq.pipeline.dataset import Dataset
from cityflow_dq.pipeline.erasure.search import Search, SearchedBuild
from cityflow_dq.pipeline.lookups import published_lookups
from cityflow_dq.results import Observations, Report, Total
from cityflow_dq.sql import (
    BAD_SQL,
    BAD_VALUES,
    SOURCE_ROW,
    column_types,
    copy_to_parquet,
    ident,
    is_among,
    read_parquet,
)
from cityflow_dq.store import layout
from cityflow_dq.store.builds import bare_profile, profile_file, revise
from cityflow_dq.store.records import PROFILE, Build, StoredContract


class Rewriter:
    """Makes the next revision of each build that needs one."""

    def __init__(self, dataset: Dataset, search: Search, scratch: Path) -> None:
        self.contract, self.home, self.search, self.scratch = dataset.contract, dataset.home, search, scratch
        self.con, self.lookups = search.con, published_lookups(dataset)
        self.revised: dict[str, Build] = {}
        self._totals: dict[tuple[str, str], dict[str, Total]] = {}  # by build and table
        self._observed: dict[str, dict[str, Observations]] = {}  # by build and check

    def rewrite(self, found: SearchedBuild) -> None:
        contract, build, files, counts = self.contract, found.build, dict(found.tables), {}

        def write(name: str, query: str) -> None:
            counts[name] = copy_to_parquet(self.con, query, path := self.scratch / uuid4().hex)
            files[name] = path

        summaries = []
        for name, path in found.tables.items() if found.positions else ():
            if SOURCE_ROW in column_types(self.con, read_parquet(path)):
                write(name, f"FROM {read_parquet(path)} WHERE NOT {found.is_among_them}")
            else:
                summaries.append(name)
        for name in summaries:
            if name in self._same_summaries(build) and contract.clean in files:
                with suppress(*BAD_SQL, *BAD_VALUES):  # a lookup is gone, or a column has been renamed
                    write(name, self._summary(build, name, files))
            if name not in counts:
                write(name, self._other_groups(read_parquet(files[name])))
        profile = self._profile(found, files) if PROFILE in build.files else {}
        if not (found.positions or profile):
            return
        revised = self.revised[build.build_id] = revise(
            self.home, build, files | profile, build.files.keys() & {PROFILE}
        )
        lost = {name: build.tables[name] - rows for name, rows in counts.items()}
        revised.tables |= counts
        revised.erased_rows += len(found.positions)
        revised.total_rows -= len(found.positions)
        revised.rows_passed -= lost.get(contract.clean, 0)
        revised.rows_failed_any_check -= lost.get(contract.quarantine, 0)

    def _same_summaries(self, build: Build) -> Collection[str]:
        """Name the summaries that the contract still defines as it did for a build."""
        stored = self.home.read(StoredContract, layout.contract_file(build.contract or ""))
        then, now = stored.parts if stored else {}, self.contract.meanings()
        return [name for name in self.contract.summaries if then.get(key := f"summaries.{name}") == now[key]]

    def _summary(self, build: Build, name: str, files: dict[str, Path]) -> str:
        contract, clean = self.contract, read_parquet(files[self.contract.clean])
        session = Session(self.con, contract, self.lookups, contract.now())
        scope, observed = session.scope(clean), self._observed.setdefault(build.build_id, {})
        for check_name, check in contract.all_checks.items():
            if isinstance(check, SummaryMeasures) and check.summary == name:
                observed[check_name] = observe_measures(session, check, clean)
        for table in files.keys() & {contract.clean, contract.quarantine}:
            summed = totals(self.con, contract, name, read_parquet(files[table]), scope.decimals)
            self._totals.setdefault((build.build_id, table), {}).update(summed)
        return summary_query(contract, name, clean, scope)

    def _other_groups(self, summary: str) -> str:
        """Select the rows of a summary that cannot be computed again, without those that an erased value names."""
        keys = [
            name
            for name, of in column_types(self.con, summary).items()
            if of == "VARCHAR" or name.lower() in self.search.columns
        ]
        named = [is_among(f"{ident(name)}::VARCHAR", self.search.own_values) for name in keys]
        return f"FROM {summary} WHERE ({' OR '.join(named) or 'false'}) IS NOT true"

    def _profile(self, found: SearchedBuild, files: dict[str, Path]) -> dict[str, Path]:
        if found.is_certain and not found.positions:
            return {}
        if raw := files.get(self.contract.raw):
            with suppress(*BAD_SQL, *BAD_VALUES):  # its columns are no longer the contract's
                return profile_file(profile_rows(self.con, self.contract, read_parquet(raw)), self.scratch)
        return bare_profile(self.home, found.build, self.scratch, self.search.columns, keep_extremes=False)

    def recount(self, report: Report) -> Report:
        """Give a report the counts and totals of its build's new revision. Its results stay as they were judged."""
        if build := self.revised.get(report.build_id or ""):
            for name in ("total_rows", "rows_passed", "rows_failed_any_check", "erased_rows"):
                setattr(report, name, getattr(build, name))
            report.assets = {name: build.tables.get(name, rows) for name, rows in report.assets.items()}
            report.observations |= self._observed.get(build.build_id, {})
            report.totals |= self._totals.get((build.build_id, self.contract.clean), {})
            report.quarantined_totals |= self._totals.get((build.build_id, self.contract.quarantine), {})
        return report
