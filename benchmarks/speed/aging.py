"""Give a home years of history in seconds, by copying a day that the product built."""

import os
import shutil
from pathlib import Path

from cityflow_dq.pipeline.dataset import open_dataset
from cityflow_dq.pipeline.run import Run
from cityflow_dq.sql import connect


def copy_to_missing_days(root: Path) -> None:
    """Store the home's one build for every other day of its source, as a current day with files of its own.

    That serves to time `status` and an idle `run`, which look at each day's files but never read their rows.
    """
    with Run(open_dataset(root)) as run, connect() as con:
        index, home = run.index, run.home
        built = next(index.newest_first())
        copies = []
        for plan in run.plan(con):
            if plan.state:
                continue
            folders = (home.build_folder(day, built.build_id) for day in (built.day, plan.day))
            shutil.copytree(*folders, copy_function=os.link)
            _link(*(home.history_file(day, built.build_id) for day in (built.day, plan.day)))
            for name in built.files:
                _link(index.file_of(name, built.day), index.file_of(name, plan.day))
            sources = [ledger.name for ledger in plan.ledgers]
            own = {"day": plan.day, "fingerprints": plan.fingerprints, "sources": sources}
            copies.append(built.model_copy(update=own))
        with run.workspace.commit() as commit:
            index.put_states(commit, copies)


def _link(file: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    os.link(file, target)
