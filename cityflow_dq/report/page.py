"""Gather the report's parts and fill in its templates."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache, partial
from itertools import count

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from cityflow_dq.actions.next_steps import NextSteps
from cityflow_dq.checks import SummaryMeasures, Volume
from cityflow_dq.contract import Contract
from cityflow_dq.engine.judge import share
from cityflow_dq.errors import CityFlowError
from cityflow_dq.pipeline.commands import project_command
from cityflow_dq.pipeline.dataset import Dataset
from cityflow_dq.pipeline.project import Project
from cityflow_dq.pipeline.status import dataset_status
from cityflow_dq.quotes import HIDDEN
from cityflow_dq.report import wording
from cityflow_dq.report.calendar import calendar_of
from cityflow_dq.report.charts import HEIGHT, WIDTH, chart_of
from cityflow_dq.report.details import BUDGET_BYTES, needing_details, render_details
from cityflow_dq.report.distribution import distribution_svg
from cityflow_dq.report.edits import read_edits
from cityflow_dq.report.facts import ATTENTION, LOOKS, CheckFacts, DatasetFacts, read_facts
from cityflow_dq.report.incidents import IncidentFacts, incidents_of
from cityflow_dq.report.notices import Notice, NoticeWriter
from cityflow_dq.report.restatements import restatements_of
from cityflow_dq.report.scores import RECENT, scores_of
from cityflow_dq.report.summaries import quarantined_totals, read_summaries
from cityflow_dq.report.timeline import Timeline
from cityflow_dq.report.trends import group_trend, trend_of
from cityflow_dq.secrets import mask
from cityflow_dq.sql import SOURCE_FILE, SOURCE_ROW
from cityflow_dq.wording import counted

_MOST_GRID_LINKS = 3000  # with more problems than this, links from the grids would make the page too large


@dataclass(frozen=True)
class Chapter:
    """One dataset's part of the page, with what a project's overview says of it."""

    html: Markup
    verdict: Notice  # the one that gives the headline
    noun: str
    facts: DatasetFacts
    incidents: list[IncidentFacts]


@cache
def _templates() -> Environment:
    templates = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    filters = (wording.number, share, counted, wording.clip, mask)
    templates.filters |= {each.__name__: each for each in filters}
    templates.globals |= {
        "view_box": f"0 0 {WIDTH} {HEIGHT}",
        "distribution_svg": distribution_svg,
        "look_words": LOOKS,
        "hidden": HIDDEN,
        "positions": (SOURCE_FILE, SOURCE_ROW),
    }
    return templates


def render_page(dataset: Dataset) -> str:
    name = dataset.contract.name
    return _page(name, {name: _chapter(dataset, name, "", BUDGET_BYTES)}, None)


def render_project_page(project: Project) -> str:
    """Render every dataset. One that cannot be read gets a line in the overview, and does not stop the others."""
    chapters, errors = {}, dict(project.broken)
    for name, dataset in project.datasets.items():
        try:
            with dataset.home.explaining_errors():
                chapters[name] = _chapter(dataset, name, f"{name}-", BUDGET_BYTES // len(project.datasets))
        except CityFlowError as error:
            errors[name] = error
    unreadable = {}
    for name, cause in errors.items():
        lint = project_command(project.file, project.root, name, "lint")
        unreadable[name] = Notice("fail", "; ".join(str(cause).splitlines()), command=lint)
    return _page(project.file.parent.name, chapters, unreadable)


def _page(title: str, chapters: Mapping[str, Chapter], unreadable: Mapping[str, Notice] | None) -> str:
    """Render the page. A project has an overview, which also lists its `unreadable` datasets."""
    template = _templates().get_template("page.html")
    return template.render(title=title, chapters=chapters, unreadable=unreadable)


def _chapter(dataset: Dataset, name: str, prefix: str, budget: int) -> Chapter:
    """Render a dataset's status. `prefix` keeps its anchors apart from those of other datasets."""
    contract, status, steps = dataset.contract, dataset_status(dataset), NextSteps(dataset)
    facts = read_facts(status)
    timeline, incidents = Timeline.of(contract.grain, facts.built), incidents_of(status, facts)
    notices = NoticeWriter(status, facts, incidents, steps).notices()
    verdict = next(each for each in notices if each.headline)
    partition_macro = vars(_templates().get_template("partition.html").module)["partition"]
    render = partial(partition_macro, prefix, steps, read_edits(status, facts))
    listed = needing_details(facts)
    details = render_details(listed, render, budget)
    problems = sum(len(facts.built[each].problems) for each in details)
    chart_numbers = count()
    template = _templates().get_template("dataset.html")
    html = template.render(
        name=name,
        prefix=prefix,
        steps=steps,
        command=steps.command,
        contract=contract,
        noun=contract.partition,
        facts=facts,
        counts=facts.counts(),
        verdict=verdict,
        notices=notices,
        incidents=incidents,
        strays=sum(status.strays.values()),
        details=details,
        left_out=len(listed) - len(details),
        linked=details if problems <= _MOST_GRID_LINKS else {},
        restatements=restatements_of(dataset, facts),
        scores=scores_of(facts, RECENT[contract.partition]),
        recent=RECENT[contract.partition],
        calendar=calendar_of(contract.grain, facts),
        timeline=timeline,
        ticks=timeline.ticks(),
        ranked=_ranked(facts, contract),
        check_chart=lambda check: chart_of(trend_of(check, facts, contract, timeline), timeline),
        group_chart=lambda group, measure: chart_of(group_trend(group.trend, measure, timeline), timeline),
        chart_id=lambda: f"{prefix}{next(chart_numbers)}",
        summaries=read_summaries(dataset, facts),
        quarantined_totals=quarantined_totals(contract, facts),
    )
    return Chapter(Markup(html), verdict, contract.partition, facts, incidents)


def _ranked(facts: DatasetFacts, contract: Contract) -> tuple[list[CheckFacts], list[CheckFacts]]:
    """Split the checks into those with something to show, the worst first, and the rest."""

    def shows_something(check: CheckFacts) -> bool:
        # A failing share that stayed usual would only repeat its row check's chart.
        measures = isinstance(contract.all_checks.get(check.name), Volume | SummaryMeasures)
        return any(
            result.failing
            or result.repaired
            or result.status in ATTENTION
            or (measures and result.value is not None)
            for result in check.results.values()
        )

    shown = {name: check for name, check in facts.checks.items() if shows_something(check)}
    worst_first = sorted(shown.values(), key=lambda check: [not check.statuses[each] for each in ATTENTION])
    return worst_first, [check for name, check in facts.checks.items() if name not in shown]
