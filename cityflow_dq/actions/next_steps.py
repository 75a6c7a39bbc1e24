"""What a person can do next about a partition, as links to Dagster's launchpad or as commands to paste."""

import os
from dataclasses import dataclass, replace
from datetime import date
from urllib.parse import quote

import yaml

from cityflow_dq.actions.common import dataset_failures
from cityflow_dq.actions.release import is_whole, releasable_checks
from cityflow_dq.actions.rollback import previous_build
from cityflow_dq.checks.tables import EARLIER_DAY
from cityflow_dq.contract import builtin
from cityflow_dq.engine.evaluate import dataset_checks
from cityflow_dq.partitions import Partition
from cityflow_dq.pipeline.commands import commands_for
from cityflow_dq.pipeline.dataset import Dataset
from cityflow_dq.results import Result
from cityflow_dq.store.evidence import read_report
from cityflow_dq.store.state import StoredPartition

URL_VARIABLE = "CITYFLOW_DAGSTER_URL"


@dataclass(frozen=True)
class Step:
    label: str  # such as "Withdraw it"
    command: str
    path: str | None = None  # of the job's launchpad, filled in, on any Dagster server that has the job
    link: str | None = None  # the same as a whole address, if Dagster's is known

    def __str__(self) -> str:
        return f"{self.label}: {self.link or self.command}"


class NextSteps:
    """Offers the actions that suit a partition, as the home last saw it."""

    def __init__(self, dataset: Dataset) -> None:
        self.dataset, self.command = dataset, commands_for(dataset)
        served = dataset.served_by
        self._has_jobs = served.has_jobs
        self._url = (os.environ.get(URL_VARIABLE) or served.url or "").rstrip("/")
        parts = [*served.key_prefix, *([dataset.name] if dataset.name else [])]
        self._name = "_".join(parts).replace("-", "_") or dataset.contract.name

    def for_partition(self, partition: Partition, check: str | None = None) -> list[Step]:
        """List what can be done, most useful first. `check` is the one at fault; by default, the worst."""
        stored = self.dataset.home.last_state.partitions.get(partition)
        if not stored or stored.expired:
            return []
        if stored.is_withdrawn or stored.waiting:
            return self._ways_to_publish(stored)
        check = check or next(iter([*stored.blocked_by, *stored.warnings]), None)
        steps = self._ways_to_publish(stored) if stored.blocked_by or not check else self._ways_back(stored)
        return [*steps, self.ack(check, partition)] if check else steps

    def for_result(self, partition: Partition, result: Result) -> list[Step]:
        """List what can be done about a result that warns or fails."""
        return self.for_partition(partition, result.name) if result.status in ("warn", "fail") else []

    def _ways_back(self, stored: StoredPartition) -> list[Step]:
        contract = self.dataset.contract
        if not (contract.store_rows and stored.serving(contract.clean)):
            return []
        earlier = previous_build(contract, stored)
        back = [self.rollback(stored.partition)] if earlier and stored.has_tables(earlier) else []
        return [*back, self.withdraw(stored.partition)]

    def _ways_to_publish(self, stored: StoredPartition) -> list[Step]:
        contract, home, blocked_by = self.dataset.contract, self.dataset.home, stored.newest.blocked_by
        if not (stored.hold or stored.blocked_by):
            return []
        if set(blocked_by) & dataset_checks(contract).keys():
            return self._withdraw_later_copies(stored, read_report(home, stored.newest).with_status("fail"))
        if set(blocked_by) <= releasable_checks(contract, blocked_by):
            if not is_whole(contract, stored):
                return []
            # Since the build was judged, another partition may have published its keys.
            clashes = dataset_failures(self.dataset, home.last_state, stored.newest)
            return (
                self._withdraw_later_copies(stored, clashes) if clashes else [self.release(stored.partition)]
            )
        if not (contract.store_rows and builtin.MIN_PASS_RATE in blocked_by):
            return []
        results = read_report(self.dataset.home, stored.newest).results
        worst = max(
            (each for each in results if each.quarantines), key=lambda each: each.failing_rows, default=None
        )
        return [self.review(worst.name, stored.partition)] if worst else []

    def _withdraw_later_copies(self, stored: StoredPartition, failed: list[Result]) -> list[Step]:
        """Offer to withdraw the later partitions that have this one's keys only because they were built first."""
        if not self.dataset.contract.store_rows:
            return []
        grain, rows = self.dataset.contract.grain, [row for result in failed for row in result.sample]
        named = {str(row[EARLIER_DAY]) for row in rows if row.get(EARLIER_DAY)}
        keys = named if grain.length == "hour" else {grain.at(date.fromisoformat(day)) for day in named}
        then = "release this one" if stored.hold else "run this one again"
        clean, others = self.dataset.contract.clean, self.dataset.home.last_state.among(keys)
        return [
            replace(self.withdraw(later), label=f"If {later} is at fault, withdraw it and {then}")
            for later in (each.partition for each in others if each.serving(clean))
            if later > stored.partition
        ]

    def rollback(self, partition: Partition) -> Step:
        return self._step("Roll it back", "rollback", partition, ["rollback", partition])

    def withdraw(self, partition: Partition) -> Step:
        words = ["rollback", partition, "--withdraw"]
        return self._step("Withdraw it", "rollback", partition, words, withdraw=True)

    def release(self, partition: Partition) -> Step:
        return self._step("Release its newest build", "release", partition, ["release", partition])

    def ack(self, check: str, partition: Partition) -> Step:
        return self._step("Acknowledge it", "ack", partition, ["ack", check, partition], check=check)

    def review(self, check: str, partition: Partition) -> Step:
        words = ["review", "decide", partition, "--check", check, "--decision", "accept", "--dry-run"]
        config = {"check": check, "decision": "accept", "dry_run": True}
        return self._step("Review its quarantined rows", "review", partition, words, **config)

    def _step(
        self, label: str, action: str, partition: Partition, words: list[str], **config: object
    ) -> Step:
        """Leave the reason empty, so that the job is refused until a person has written one."""
        command = self.command(*words, "--reason", "WHY")
        if not self._has_jobs:
            return Step(label, command)
        job, day = f"{self._name}_{action}", {"day": partition} if partition else {}
        run_config = {"ops": {job: {"config": day | config | {"reason": "", "by": ""}}}}
        form = yaml.dump(run_config, Dumper=yaml.CSafeDumper, sort_keys=False)
        path = f"/guess/{job}/playground/setup?config={quote(form.strip(), safe='')}"
        return Step(label, command, path, self._url + path if self._url else None)
