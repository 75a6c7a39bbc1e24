"""Seeded histories for the checks against history."""

import math
from datetime import date, timedelta

import numpy as np

from cityflow_dq.checks.history import FailingShare, SummaryMeasures, Volume
from cityflow_dq.monitor.baselines import compare_observations
from cityflow_dq.monitor.window import Window
from cityflow_dq.partitions import Grain
from cityflow_dq.quotes import unmarked
from cityflow_dq.results import Observation
from cityflow_dq_tests.monitor.builds import Earlier

VOLUME = Volume()
BY_VENDOR = Volume(by="VendorID")
SHARE = FailingShare(check="null_required_fields")
MEASURES = SummaryMeasures(summary="daily")

START = date(2021, 3, 1)  # a Monday
WEEKS = {
    "flat": (1, 1, 1, 1, 1, 1, 1),
    "commuting": (1, 1.05, 1.1, 1.15, 1.1, 0.85, 0.7),
    "nightlife": (0.5, 0.5, 0.6, 0.8, 1.6, 2, 1),
    "quiet weekends": (1, 1, 1, 1, 1, 0.03, 0.01),
    "empty weekends": (1, 1, 1, 1, 1, 0, 0),
}


def on(index):
    return START + timedelta(index)


def volumes(size=2000, week="commuting", days=140, noise=0.05, shape=lambda index: 1, seed=0):
    rng = np.random.default_rng(seed)
    means = [size * WEEKS[week][index % 7] * shape(index) * rng.lognormal(0, noise) for index in range(days)]
    return {on(index): count for index, mean in enumerate(means) if (count := int(rng.poisson(mean)))}


def counts(by_segment):
    rows = round(sum(by_segment.values()))
    return {name: Observation(value=round(count), rows=rows) for name, count in by_segment.items() if count}


def totals(**options):
    return {day: counts({"": rows}) for day, rows in volumes(**options).items()}


def vendors(share=lambda index: 0.13, **options):
    rng = np.random.default_rng(1)
    history = {}
    for day, rows in volumes(**options).items():
        first = int(rng.binomial(rows, share((day - START).days)))
        history[day] = counts({"1": first, "2": rows - first})
    return history


def failures(share, **options):
    rng = np.random.default_rng(2)
    return {
        day: {"": Observation(value=rng.binomial(rows, share((day - START).days)), rows=rows)}
        for day, rows in volumes(**options).items()
    }


def means(shift=lambda index: 0, wild=0, **options):
    """The mean of each day's rows, which are about 18; the share `wild` of them is 1,440."""
    rng = np.random.default_rng(3)
    history = {}
    for day, rows in volumes(**options).items():
        mean = rng.normal(18, 10 / math.sqrt(rows)) + shift((day - START).days)
        history[day] = {
            "minutes": Observation(value=mean + 1440 * rng.binomial(rows, wild) / rows, rows=rows)
        }
    return history


def judge(check, history, day, today=None, holidays=None):
    earlier = [Earlier(str(each), observed=history[each]) for each in sorted(history) if each < day]
    window = Window(Grain(), str(day), holidays, earlier, Earlier.observations)
    found = compare_observations(check, history[day] if today is None else today, window)
    return found.model_copy(update={"message": unmarked(found.message)})


def warned(check, history, holidays=None):
    """The positions of the days that warn."""
    return [(day - START).days for day in history if judge(check, history, day, None, holidays).failing_rows]


def scaled(observations, factor):
    return counts({name: seen.value * factor for name, seen in observations.items()})
