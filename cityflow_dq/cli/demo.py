"""`demo`: run synthetic trips through the real pipeline."""

from dataclasses import replace
from itertools import groupby
from pathlib import Path

from cityflow_dq.cli import output
from cityflow_dq.cli.run import show_outcome
from cityflow_dq.days import month_end
from cityflow_dq.demo import write_demo_source
from cityflow_dq.errors import UsageError
from cityflow_dq.orchestration.launch import run_partitions
from cityflow_dq.pipeline.commands import commands_for
from cityflow_dq.pipeline.dataset import open_dataset, remembered
from cityflow_dq.report import write_report
from cityflow_dq.source.names import source_file
from cityflow_dq.store.home import Home

SOURCE = "synthetic_source"
SYNTHETIC = "These trips and zones are synthetic: they were made here, offline, and are not the TLC's data."


def run_demo(root: Path, as_json: bool) -> None:
    home = Home.at(root)
    source = home.local / SOURCE
    if home.settings and remembered(home).source != home.location(SOURCE):
        raise UsageError(
            f"{home} holds another dataset, which synthetic trips must not join. Give another --home."
        )
    if not as_json:
        output.say(SYNTHETIC + "\n", "bold")
    with home.explaining_errors():
        incidents = write_demo_source(source)
        if not home.is_folder:
            for file in source.iterdir():
                home.store.upload(file, f"{SOURCE}/{file.name}")
    dataset = open_dataset(home, source / "contract.yaml", home.location(SOURCE))
    months = sorted(month for path in source.glob("*.parquet") if (month := source_file(path).month))
    days = dataset.contract.grain.overlapping(months[0], month_end(months[-1]))
    with output.progress() as on_progress:
        outcome = run_partitions(dataset, days, on_progress=on_progress)
    report = write_report(dataset)
    outcome = replace(outcome, notes=[note for note in outcome.notes if str(report) not in note])
    if as_json:
        planted = [{"day": str(each.day), "description": each.description} for each in incidents]
        output.print_reports(
            outcome.reports, [SYNTHETIC], incidents=planted, home=str(home), report=str(report)
        )
        return
    show_outcome(dataset, outcome)
    output.say("\nWhat was planted", "bold")
    for description, planted_on in groupby(incidents, lambda each: each.description):
        first, *later = (each.day for each in planted_on)
        output.say(f"  {first} to {later[-1]}: {description}" if later else f"  {first}: {description}")
    output.say(f"\nOpen the Dagster UI: {commands_for(dataset)('ui')}")
    output.say(f"Health report: {report}")
