"""Give a home years of history in seconds, by copying a partition that the product built."""

from datetime import UTC, datetime
from pathlib import Path

from cityflow_dq.orchestration.instance import RecordedVersions
from cityflow_dq.partitions import day_of
from cityflow_dq.pipeline.dataset import open_dataset
from cityflow_dq.pipeline.judge import new_build_id
from cityflow_dq.pipeline.run import Run
from cityflow_dq.sql import connect
from cityflow_dq.store import layout
from cityflow_dq.store.evidence import read_report, record_report
from cityflow_dq.store.records import Change, Pointer


def copy_to_missing_partitions(root: Path) -> None:
    """Store the home's one build for every other partition of its source, each with files of its own.

    That serves to time `status` and an idle `run`, which look at each partition's files but never read their rows.
    """
    with Run(open_dataset(root)) as run, connect() as con:
        home, change = run.home, Change(at=datetime.now(UTC))
        built = home.state().among(None)[-1].current
        report = read_report(home, built)
        for plan in (each for each in run.plan(con) if not each.stored):
            keys = {
                "partition": plan.partition,
                "day": day_of(plan.partition),
                "build_id": new_build_id(change.at),
            }
            verdict = record_report(home, change, report.model_copy(update=keys))
            own = {"run_id": "copy", "inputs": plan.inputs, "parts": [ledger.name for ledger in plan.ledgers]}
            change.builds.append(build := built.model_copy(update=dict(verdict) | own))
            change.pointers[plan.partition] = Pointer.to(build)
            for name in built.files:
                home.store.copy(layout.build_file(built, name), layout.build_file(build, name))
        home.commit(lambda _: change)
        run.finish()
        # Or the first idle `run` would spend many minutes recording the copies in Dagster.
        RecordedVersions(run.dataset).update(run.workspace, home.state().among(None))
