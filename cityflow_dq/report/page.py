"""Gather the report's parts and fill in its template."""

from collections import Counter
from functools import cache

from jinja2 import Environment, PackageLoader, StrictUndefined

from cityflow_dq.checks import SummaryMeasures, Volume
from cityflow_dq.contract import Contract
from cityflow_dq.monitor.freshness import freshness
from cityflow_dq.report import wording
from cityflow_dq.report.charts import HEIGHT, WIDTH, Chart, chart_of
from cityflow_dq.report.facts import ATTENTION, CheckFacts, Facts, read_facts
from cityflow_dq.report.incidents import render_incidents
from cityflow_dq.report.scores import RECENT_DAYS, scores_of
from cityflow_dq.report.summaries import Group, read_summaries
from cityflow_dq.report.timeline import Timeline, calendar
from cityflow_dq.report.trends import Trend, plottable, trend_of
from cityflow_dq.sql import SOURCE_FILE, SOURCE_ROW
from cityflow_dq.store.home import Home
from cityflow_dq.store.index import Index

_MOST_GRID_LINKS = 3000


@cache
def _templates() -> Environment:
    templates = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    filters = (wording.number, wording.share, wording.counted, wording.clip)
    templates.filters |= {each.__name__: each for each in filters}
    templates.globals |= {
        "view_box": f"0 0 {WIDTH} {HEIGHT}",
        "recent_days": RECENT_DAYS,
        "positions": (SOURCE_FILE, SOURCE_ROW),
    }
    return templates


def render_page(home: Home, contract: Contract) -> str:
    index = Index(home)
    facts = read_facts(index, contract)
    days, timeline = list(facts.days.values()), Timeline.of(facts.days)

    def group_chart(group: Group) -> Chart | None:
        values = [plottable(group.by_day.get(day)) for day in timeline.slots]
        return chart_of(Trend("", values), timeline)

    charts = {
        check.name: chart_of(trend_of(check, facts, contract, timeline), timeline) for check in facts.checks
    }
    incident = vars(_templates().get_template("incident.html").module)["incident"]
    return (
        _templates()
        .get_template("report.html")
        .render(
            contract=contract,
            now=contract.now(),
            facts=facts,
            days=days,
            statuses=Counter(each.status for each in days),
            freshness=freshness(contract, index),
            held=_held_in_quarantine(facts),
            scores=scores_of(facts),
            timeline=timeline,
            ticks=timeline.ticks(),
            calendar=calendar(facts.days),
            linked=sum(len(each.problems) for each in days) <= _MOST_GRID_LINKS,
            charts=charts,
            ranked=_ranked(facts, contract),
            group_chart=group_chart,
            summaries=read_summaries(home, contract, facts),
            incidents=render_incidents(facts, incident),
        )
    )


def _ranked(facts: Facts, contract: Contract) -> tuple[list[CheckFacts], list[CheckFacts]]:
    """The checks with something to show, the worst first, and the rest."""

    def shows_something(check: CheckFacts) -> bool:
        # A failing share that stayed usual repeats its row check's chart.
        measures = isinstance(contract.checks.get(check.name), Volume | SummaryMeasures)
        return any(
            point.failing or point.status in ATTENTION or (measures and point.value is not None)
            for point in check.points.values()
        )

    shown = {check.name: check for check in facts.checks if shows_something(check)}
    worst_first = sorted(shown.values(), key=lambda check: [not check.statuses[each] for each in ATTENTION])
    return worst_first, [check for check in facts.checks if check.name not in shown]


def _held_in_quarantine(facts: Facts) -> dict[str, float]:
    held: dict[str, float] = {}
    for each in facts.days.values():
        for name, total in each.quarantined_totals.items():
            held[name] = held.get(name, 0) + total
    return held
