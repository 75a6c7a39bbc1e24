"""Check a user's own asset, with a home that keeps the results but none of the rows."""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from itertools import groupby
from pathlib import Path
from typing import Any

import dagster as dg

from cityflow_dq.actions.next_steps import NextSteps
from cityflow_dq.contract import Contract, builtin
from cityflow_dq.engine.batch import checks_of_writing
from cityflow_dq.engine.evaluate import dataset_checks
from cityflow_dq.errors import SourceError, UsageError
from cityflow_dq.orchestration.asset_source import AssetSource, Upstream, land_assets, replace_files
from cityflow_dq.orchestration.checks import check_spec, partitioned_checks_allowed
from cityflow_dq.orchestration.events import as_target, latest_materialization
from cityflow_dq.orchestration.failures import NotPublished, errors_as_failures
from cityflow_dq.orchestration.followers import finish_run
from cityflow_dq.orchestration.keys import Keys
from cityflow_dq.orchestration.metadata import result_fields
from cityflow_dq.orchestration.partitions import (
    implied_keys,
    partitions_asked_for,
    require_fit,
    time_dimension,
)
from cityflow_dq.partitions import WHOLE_TABLE, Partition, label
from cityflow_dq.pipeline.dataset import Dataset
from cityflow_dq.pipeline.plan import Plan
from cityflow_dq.pipeline.run import Run
from cityflow_dq.privacy import shareable
from cityflow_dq.results import Report, Result
from cityflow_dq.secrets import mask
from cityflow_dq.sql import connect

_FAILURES_SHOWN = 20


@dataclass(frozen=True)
class WatchedAsset:
    """A user's asset, and the dataset that judges it."""

    asset: AssetSource
    open_dataset: Callable[[], Dataset]
    lookups: Sequence[AssetSource] = ()  # those that are assets
    deps: Collection[dg.AssetKey] = ()  # other assets that the checks wait for
    table: tuple[str, str] | None = None  # a DuckDBResource's key, and the table's name in its database

    def checks(self, partitions: dg.PartitionsDefinition | None) -> dg.AssetChecksDefinition:
        """Define the asset checks. A blocking one stops what is downstream in the run."""
        contract, key = self._dataset(partitions).contract, self.asset.key
        written = checks_of_writing(contract) - {builtin.ROWS_KEPT}
        deps = {*self.deps, *(each.key for each in self.lookups)} - {key}
        names = [name for name in contract.all_checks if name not in written]

        def judge(context: dg.AssetCheckExecutionContext) -> Iterator[Any]:
            with errors_as_failures():
                yield from self._judge(context)

        with partitioned_checks_allowed():
            return dg.multi_asset_check(
                name=f"{key.to_python_identifier()}_{contract.name}_checks",
                specs=[check_spec(contract, name, key, partitions, deps) for name in names],
                can_subset=True,
                required_resource_keys={self.table[0]} if self.table else None,
            )(judge)

    def _dataset(self, partitions: dg.PartitionsDefinition | None) -> Dataset:
        """Open the dataset, and make sure that it stores no rows and fits the asset's partitions."""
        dataset = self.open_dataset()
        stored = dataset.home.last_state.partitions.values() if dataset.contract.store_rows else ()
        has_rows = any(dataset.contract.raw in each.newest.files for each in stored)
        dataset = dataset.implying({**implied_keys(partitions), "store_rows": False})
        if has_rows or dataset.contract.store_rows:
            raise UsageError(
                f"Checks on {self.asset.key.to_user_string()} store no rows, but the contract "
                f"{dataset.contract.name} or the home {dataset.home} does. Set `store_rows: false`, or use a new home."
            )
        if partitions and (dataset.contract.time_column or (dataset.is_landed and not self.table)):
            if not dataset.contract.time_column:
                raise UsageError(
                    f"The asset has partitions, so {dataset.contract.name} needs a `time_column`."
                )
            require_fit(partitions, [dataset.contract])
        return dataset

    def _judge(self, context: dg.AssetCheckExecutionContext) -> Iterator[Any]:
        op, key = context.op_execution_context, self.asset.key
        theirs = op.job_def.asset_layer.asset_graph.get(key).partitions_def
        dataset = self._dataset(theirs)
        if self.table:
            database = getattr(context.resources, self.table[0]).database
            dataset = replace(dataset, source=f"duckdb://{Path(database).absolute()}?table={self.table[1]}")
        keys = Keys.of(dataset, time_dimension(theirs))
        asked = partitions_asked_for(keys, op.run.tags) if keys.partitions else []
        reports, problems = self._run(op, dataset, keys, asked)
        selected = {check.name for check in context.selected_asset_check_keys}
        found = [
            (report.partition, result)
            for report in reports
            for result in shareable(dataset.contract, report).results
            if result.name in selected
        ]
        steps = NextSteps(dataset)
        if len(asked) > 1 and all(spec.partitions_def for spec in context.check_specs):
            yield from _evaluations_by_partition(op, key, keys, found, steps)
            yield from (dg.Output(None, name) for name in sorted(op.selected_output_names))
        else:
            for partition, result in _worst_of_each_check(found):
                if partition and len(asked) != 1:
                    result = result.model_copy(update={"message": f"{partition}: {result.message}"})
                fields = result_fields(keys.contract, result, steps.for_result(partition, result))
                yield dg.AssetCheckResult(asset_key=key, check_name=result.name, **fields)
        blocking = [(partition, result) for partition, result in found if result.blocks]
        problems += [
            f"{label(at)} is blocked by {each.name}: {each.message}"
            for at, each in blocking[-_FAILURES_SHOWN:]
        ]
        if blocking:
            latest = blocking[-1][0]
            problems.append(f"To see why, run: {steps.command('explain', latest)}")
            problems += map(str, steps.for_partition(latest))
            problems += _advice_on_same_step(op, key)
        if problems:
            raise NotPublished(mask("\n".join(problems)), allow_retries=False)

    def _run(
        self, context: dg.OpExecutionContext, dataset: Dataset, keys: Keys, asked: list[Partition]
    ) -> tuple[list[Report], list[str]]:
        """Judge the partitions that are asked for, or else all that have changed. Give reports and problems."""
        sources = [*self.lookups, *([self.asset] if dataset.is_landed else [])]
        graph = context.job_def.asset_layer.asset_graph
        upstream = [Upstream(each, keys, context.instance, graph) for each in sources]
        with ExitStack() as stack:
            run = stack.enter_context(Run(dataset))
            con = stack.enter_context(connect(run.workspace.new_path()))
            if sources:  # landed rows last only as long as the run, so runs take turns
                stack.enter_context(run.home.store.lock("landing"))
                for each in sources:
                    stack.callback(replace_files, run.home, each.folder, {})
            to_land = asked or [WHOLE_TABLE]
            if keys.partitions and dataset.is_landed and (not asked or dataset_checks(dataset.contract)):
                to_land = sorted({*asked, *upstream[-1].complete()})
            if refused := land_assets(context, run, upstream, to_land, len(to_land)):
                raise SourceError("\n".join(list(refused.values())[:_FAILURES_SHOWN]))
            plans = run.plan(con, asked or None)
            due = [plan for plan in plans if plan.needs_build]
            built = {report.partition: report for report in run.execute(con, due, context.run.run_id)}
            shown = plans if asked else _partitions_to_show(run.contract, plans)
            reports = {
                plan.partition: run.stored_report(plan) for plan in shown if not plan.needs_build
            } | built
            finish_run(run)
        for note in dict.fromkeys([*run.source_notes, *run.notes]):
            context.log.info(mask(note))
        problems = [
            f"{label(plan.partition)} was not checked: {plan.unavailable.message}"
            for plan in plans
            if plan.unavailable and plan.reasons and not plan.empty
        ]
        if not plans:
            problems.append(
                f"{self.asset.key.to_user_string()} has no rows with a time, so nothing was checked."
            )
        return [reports[key] for key in asked or sorted(reports)], problems[-_FAILURES_SHOWN:] + run.problems


def _advice_on_same_step(context: dg.OpExecutionContext, asset: dg.AssetKey) -> list[str]:
    """Name the assets downstream that no check can stop, because they are built in the asset's own step."""
    node = context.job_def.asset_layer.asset_graph.get(asset)
    names = sorted(key.to_user_string() for key in node.child_keys & node.assets_def.keys)
    advice = "Dagster cannot stop an asset that is in the same step as this one. Give these a definition of their own"
    return [f"{advice}: {', '.join(names)}."] if names else []


def _partitions_to_show(contract: Contract, plans: Sequence[Plan]) -> list[Plan]:
    """Choose the newest partition and, for each check, the latest one on which it fails or warns.

    An old warning against history is left out, since no change to the table would end it.
    """
    latest, against_history = dict[object, Plan](), contract.history_checks
    for plan in plans:
        if plan.stored and not plan.needs_build:
            latest |= {("fail", name): plan for name in plan.stored.blocked_by}
            latest |= {("warn", name): plan for name in plan.stored.warnings if name not in against_history}
    return [*latest.values(), *plans[-1:]]


def _worst_of_each_check(found: Sequence[tuple[Partition, Result]]) -> list[tuple[Partition, Result]]:
    """Keep one result of each check: the worst, and of equally bad ones the latest."""
    ranked = sorted(found, key=lambda each: (each[1].blocks, each[1].status == "warn", each[0]))
    return list({result.name: (partition, result) for partition, result in ranked}.values())


def _evaluations_by_partition(
    context: dg.OpExecutionContext,
    asset: dg.AssetKey,
    keys: Keys,
    found: Sequence[tuple[Partition, Result]],
    steps: NextSteps,
) -> Iterator[dg.AssetCheckEvaluation]:
    """Give each partition its own results. In a run over a range, an AssetCheckResult would have no partition."""
    for partition, own in groupby(found, lambda each: each[0]):
        dagster_key = keys.dagster_key(partition)
        target = as_target(latest_materialization(context.instance, asset, dagster_key))
        for _, result in own:
            yield dg.AssetCheckEvaluation(
                asset,
                result.name,
                partition=dagster_key,
                blocking=result.blocks,
                target_materialization_data=target,
                **result_fields(keys.contract, result, steps.for_result(partition, result)),
            )
