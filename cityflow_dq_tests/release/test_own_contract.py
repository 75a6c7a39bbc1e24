"""A home of format 1, whose contract has a column named `day` and says `multiline: false`."""

import shutil
from pathlib import Path

from cityflow_dq.pipeline.dataset import open_dataset
from cityflow_dq.pipeline.restatement import restatement
from cityflow_dq.pipeline.run import Run
from cityflow_dq.pipeline.status import dataset_status
from cityflow_dq.sql import connect


def test_it_stays_current_and_a_later_restatement_names_only_what_changed(tmp_path):
    shutil.unpack_archive(Path(__file__).with_name("format_1_own_contract.zip"), tmp_path)
    dataset, source = open_dataset(tmp_path / "home"), tmp_path / "home/source/sales.csv"
    assert [plan.status for plan in dataset_status(dataset).plans] == ["published", "published"]

    source.write_text(source.read_text().replace("2.5", "3.5"))
    with Run(dataset) as run, connect() as con:
        assert [report.status for report in run.execute(con, run.plan(con))] == ["published", "unchanged"]
    assert restatement(dataset, "2025-02-28").inputs == ["sales.csv was replaced"]
