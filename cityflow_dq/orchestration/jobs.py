"""The jobs with which a person puts things right from Dagster's launchpad. Each does what its command does."""

from collections import Counter
from collections.abc import Callable, Collection
from typing import Any, Literal

import dagster as dg
from pydantic import Field

from cityflow_dq.actions.ack import acknowledge, describe_ack
from cityflow_dq.actions.common import require_reason
from cityflow_dq.actions.next_steps import NextSteps
from cityflow_dq.actions.release import describe_release, release
from cityflow_dq.actions.review import apply
from cityflow_dq.actions.review.rules import propose_rule
from cityflow_dq.actions.rollback import describe_rollback, roll_back
from cityflow_dq.orchestration.changes import record_changes
from cityflow_dq.orchestration.checks import status_results
from cityflow_dq.orchestration.events import Events
from cityflow_dq.orchestration.failures import NotPublished, errors_as_failures
from cityflow_dq.orchestration.followers import finish_run
from cityflow_dq.orchestration.instance import marked_as_running
from cityflow_dq.orchestration.step import Setup
from cityflow_dq.partitions import Partition, label
from cityflow_dq.pipeline.dataset import Dataset
from cityflow_dq.pipeline.periods import one_partition
from cityflow_dq.pipeline.run import Run
from cityflow_dq.pipeline.status import dataset_status
from cityflow_dq.secrets import mask
from cityflow_dq.sql import connect
from cityflow_dq.wording import counted, listed

_ROW_IDS_SHOWN = 20


class ActionConfig(dg.Config):
    day: str | None = Field(
        default=None,
        description="The partition: a day such as 2024-01-15, an hour such as 2024-01-15-13:00, or any day of a "
        "week or a month. Leave it out for a table that has no partitions.",
    )
    reason: str = Field(
        description="Why you do this. It is kept for whoever looks next, and cannot be empty."
    )
    by: str | None = Field(
        default=None, description="Your name. By default, the user that Dagster knows, or else the run's id."
    )


class RollbackConfig(ActionConfig):
    withdraw: bool = Field(
        default=False,
        description="Serve no clean rows and no summaries, instead of those of an earlier build.",
    )
    to: str | None = Field(
        default=None,
        description="The build to go back to, as `build` in a materialisation's metadata names it. "
        "By default, the one that was in service before.",
    )


class AckConfig(ActionConfig):
    check: str = Field(
        description="The check that warns or fails. Without `day`, its open incident is meant."
    )
    until: str | None = Field(default=None, description="Alert again if it goes on past this day.")
    expected: bool = Field(
        default=False, description="The change is the new normal, so a check against history should adopt it."
    )


class ReviewConfig(ActionConfig):
    check: str = Field(description="Decide the quarantined rows that fail this check.")
    where: str | None = Field(
        default=None, description="Only the rows that meet this SQL condition on their columns: amount < 500."
    )
    decision: Literal["accept", "reject", "undo"] = Field(
        description="accept publishes the rows despite this check, reject keeps them out for good, "
        "and undo takes back an earlier decision."
    )
    dry_run: bool = Field(default=False, description="Only write in the run's log what would change.")


class _Action:
    """One run of one of the jobs."""

    def __init__(
        self, context: dg.OpExecutionContext, setup: Setup, dataset: Dataset, by: str | None
    ) -> None:
        self.context, self.setup, self.dataset = context, setup, dataset
        self.by = (
            (by or "").strip() or context.run.tags.get("user") or f"Dagster run {context.run.run_id[:8]}"
        )

    def rollback(self, config: RollbackConfig) -> None:
        """Return a partition to an earlier build, or withdraw it. New data then waits until it is released."""
        partition = one_partition(self.dataset, config.day, "roll back")
        report = roll_back(
            self.dataset, partition, config.reason, self.by, to=config.to, withdraw=config.withdraw
        )
        self._log(describe_rollback(report), str(NextSteps(self.dataset).release(partition)))
        self._update_followers()

    def release(self, config: ActionConfig) -> None:
        """Put a partition's newest build in service, after a rollback or if only a history check blocks it."""
        partition = one_partition(self.dataset, config.day, "release")
        self._log(describe_release(release(self.dataset, partition, config.reason, self.by)))
        self._update_followers()

    def ack(self, config: AckConfig) -> None:
        """Acknowledge an incident, which stops its alerts unless it gets worse."""
        incident = acknowledge(
            self.dataset,
            config.check,
            config.day,
            reason=config.reason,
            by=self.by,
            until=config.until,
            expected=config.expected,
        )
        self._log(*describe_ack(incident))
        self._update_followers()

    def review(self, config: ReviewConfig) -> None:
        """Accept or reject the quarantined rows that fail a check, and build their partition again."""
        dataset, reason = self.dataset, require_reason(config.reason)
        proposal = propose_rule(dataset, config.day, config.check, config.where, config.decision)
        self._log(*proposal.notes)
        if not proposal.entries:
            return
        if config.dry_run:
            outcomes, notes = apply.preview(dataset, proposal)
            self._log(
                *notes, "This was a dry run: nothing was stored. Set dry_run to false to decide the rows."
            )
        else:
            self._log(f"Stored {counted(apply.store(dataset, proposal, self.by, reason), 'new decision')}.")
            self._update_followers(proposal.partitions)
            outcomes = apply.stored_outcomes(dataset, proposal.entries)
            for stored in dataset.home.last_state.among(proposal.partitions):
                waiting = f"; {stored.waiting.as_waiting()}" if stored.waiting else ""
                self._log(f"{label(stored.partition)} is {stored.status}{waiting}.")
        self._log(*apply.describe_outcomes(outcomes))
        self._log(f"Their ids: {listed([each.row_id for each in outcomes], _ROW_IDS_SHOWN)}.")
        self.context.add_output_metadata(Counter[str](each.result for each in outcomes))

    def _update_followers(self, to_build: Collection[Partition] = ()) -> None:
        """Bring the destination, the alerts and Dagster's own record up to date."""
        instance, keys, failures = self.context.instance, self.setup.keys, []
        with Run(self.dataset) as run, connect(run.workspace.new_path()) as con:
            if to_build:
                plans = run.plan(con, to_build)
                list(run.execute(con, plans, self.context.run.run_id))
                failures = [plan.unavailable.message for plan in plans if plan.unavailable]
            finish_run(run)
        self._log(*run.notes)
        if self.setup.has_assets:
            record_changes(instance, keys, self.dataset, to_build)
            status = dataset_status(self.dataset, skip=lambda part: True)
            for result in Events(instance, keys, self.dataset).of_results(status_results(status)):
                instance.report_runless_asset_event(result)
        if failures := [*dict.fromkeys(failures), *run.undelivered]:
            raise NotPublished(mask("\n".join(["It is stored, but:", *failures])), allow_retries=False)

    def _log(self, *lines: str) -> None:
        for line in lines:
            self.context.log.info(mask(line))


def action_jobs(setup: Setup) -> list[dg.JobDefinition]:
    """Define NAME_rollback, NAME_release, NAME_ack and NAME_review. The first and the last need stored rows."""
    for_any = [_job(setup, _Action.release, ActionConfig), _job(setup, _Action.ack, AckConfig)]
    if not setup.keys.contract.store_rows:
        return for_any
    return [
        _job(setup, _Action.rollback, RollbackConfig),
        *for_any,
        _job(setup, _Action.review, ReviewConfig),
    ]


def _job(setup: Setup, act: Callable[[_Action, Any], None], form: type[ActionConfig]) -> dg.JobDefinition:
    name = f"{setup.keys.name}_{act.__name__}"

    @dg.op(name=name, description=act.__doc__)
    def action(context: dg.OpExecutionContext, config: form) -> None:  # type: ignore[valid-type]
        with errors_as_failures():
            dataset = setup.open_dataset()
            with marked_as_running(dataset.home, context.run.run_id):
                act(_Action(context, setup, dataset, config.by), config)  # type: ignore[attr-defined]

    # The op is named after the job, which keeps the launchpad's form simple. Its graph then needs another name.
    graph = dg.GraphDefinition(f"{name}_graph", node_defs=[action])
    return graph.to_job(
        name,
        act.__doc__,
        resource_defs={"io_manager": dg.mem_io_manager},
        executor_def=dg.in_process_executor,
    )
