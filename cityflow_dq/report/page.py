"""Gather the report's parts and fill in its template."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache, partial

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from cityflow_dq.checks import SummaryMeasures, Volume
from cityflow_dq.contract import Contract
from cityflow_dq.engine.judge import share
from cityflow_dq.pipeline.commands import commands_for
from cityflow_dq.pipeline.dataset import Dataset
from cityflow_dq.pipeline.status import dataset_status
from cityflow_dq.report import wording
from cityflow_dq.report.charts import HEIGHT, WIDTH, Chart, chart_of
from cityflow_dq.report.details import BUDGET_BYTES, render_details
from cityflow_dq.report.distribution import distribution_svg
from cityflow_dq.report.facts import ATTENTION, CheckFacts, Facts, read_facts
from cityflow_dq.report.restatements import restatements_of
from cityflow_dq.report.scores import RECENT_DAYS, scores_of
from cityflow_dq.report.summaries import Group, read_summaries
from cityflow_dq.report.timeline import Timeline, calendar, partitions_by_day
from cityflow_dq.report.trends import Trend, plottable, trend_of
from cityflow_dq.report.verdict import Notice, notices_of
from cityflow_dq.results import Total, add_totals
from cityflow_dq.secrets import mask
from cityflow_dq.sql import SOURCE_FILE, SOURCE_ROW
from cityflow_dq.store.incidents import Incident, find_incidents
from cityflow_dq.wording import counted

_MOST_GRID_LINKS = 3000
_URGENCY = {"resolved": 0, "acknowledged": 1, "open": 2}


@dataclass(frozen=True)
class Chapter:
    """One dataset's part of the page, with what a project's overview says of it."""

    html: Markup
    verdict: Notice
    facts: Facts
    incidents: list[Incident]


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
    templates.filters["spans"] = lambda partitions, grain: grain.describe_latest(partitions)
    templates.globals |= {
        "view_box": f"0 0 {WIDTH} {HEIGHT}",
        "distribution_svg": distribution_svg,
        "recent_days": RECENT_DAYS,
        "positions": (SOURCE_FILE, SOURCE_ROW),
    }
    return templates


def render_page(dataset: Dataset) -> str:
    name = dataset.contract.name
    return _page(name, {name: _chapter(dataset, name, "", BUDGET_BYTES)}, overview=False)


def render_project_page(title: str, datasets: Mapping[str, Dataset]) -> str:
    budget = BUDGET_BYTES // len(datasets)
    chapters = {name: _chapter(dataset, name, f"{name}-", budget) for name, dataset in datasets.items()}
    return _page(title, chapters, overview=True)


def _page(title: str, chapters: Mapping[str, Chapter], *, overview: bool) -> str:
    return _templates().get_template("page.html").render(title=title, chapters=chapters, overview=overview)


def _chapter(dataset: Dataset, name: str, prefix: str, budget: int) -> Chapter:
    """Render a dataset's status. `prefix` keeps its anchors apart from those of other datasets."""
    contract, status, command = dataset.contract, dataset_status(dataset), commands_for(dataset)
    facts = read_facts(status)
    timeline, notices = Timeline.of(contract.grain, facts.days), notices_of(status, facts, command)
    verdict = next(each for each in notices if each.headline)
    incidents, on_date = (
        find_incidents(status.state, contract.renames),
        partitions_by_day(contract.grain, facts),
    )
    incidents.sort(
        key=lambda each: (_URGENCY[each.status], each.failing_days > 0, each.last_partition),
        reverse=True,
    )

    def group_chart(group: Group) -> Chart | None:
        return chart_of(Trend("", [plottable(group.by_day.get(day)) for day in timeline.slots]), timeline)

    scores = scores_of(facts)
    render_day = partial(vars(_templates().get_template("day.html").module)["day"], prefix, command)
    html = (
        _templates()
        .get_template("dataset.html")
        .render(
            name=name,
            prefix=prefix,
            command=command,
            contract=contract,
            facts=facts,
            verdict=verdict,
            notices=notices,
            looks=Counter(each.look for each in facts.days.values()),
            incidents=incidents,
            strays=sum(status.strays.values()),
            details=render_details(facts, render_day, budget),
            restatements=restatements_of(dataset, facts),
            held=_held_in_quarantine(facts),
            scores=scores,
            check_cells={
                score.dimension: {each.name: each.cells for each in score.checks} for score in scores
            },
            timeline=timeline,
            ticks=timeline.ticks(),
            calendar=calendar(on_date),
            on_date=on_date,
            linked=sum(len(each.problems) for each in facts.days.values()) <= _MOST_GRID_LINKS,
            charts={
                each.name: chart_of(trend_of(each, facts, contract, timeline), timeline)
                for each in facts.checks
            },
            ranked=_ranked(facts, contract),
            group_chart=group_chart,
            summaries=read_summaries(dataset.home, contract, facts),
        )
    )
    return Chapter(Markup(html), verdict, facts, incidents)


def _ranked(facts: Facts, contract: Contract) -> tuple[list[CheckFacts], list[CheckFacts]]:
    """Split the checks into those with something to show, the worst first, and the rest."""

    def shows_something(check: CheckFacts) -> bool:
        # A failing share that stayed usual repeats its row check's chart.
        measures = isinstance(contract.checks.get(check.name), Volume | SummaryMeasures)
        return any(
            point.failing
            or point.before_repair
            or point.status in ATTENTION
            or (measures and point.value is not None)
            for point in check.points.values()
        )

    shown = {check.name: check for check in facts.checks if shows_something(check)}
    worst_first = sorted(shown.values(), key=lambda check: [not check.statuses[each] for each in ATTENTION])
    return worst_first, [check for check in facts.checks if check.name not in shown]


def _held_in_quarantine(facts: Facts) -> dict[str, Total]:
    held: dict[str, Total] = {}
    for each in facts.days.values():
        for name, total in each.quarantined_totals.items():
            held[name] = add_totals(held.get(name, 0), total)
    return held
