"""Turn a partition's unusual figures into a few findings: one for each cause, in a plain sentence."""

from collections import Counter
from collections.abc import Mapping, Sequence

from cityflow_dq.engine.profile import ColumnProfile, Profile
from cityflow_dq.monitor.distributions import distribution, quoted
from cityflow_dq.monitor.series import Judged
from cityflow_dq.monitor.wording import percent, rounded
from cityflow_dq.quotes import quote, quote_figure
from cityflow_dq.results import Finding

MOST_FINDINGS = 4
NAMED = 3  # values or columns in one sentence
SLIGHT = 1.5  # a figure no stronger than this, beside a stronger one, is taken for a side effect

_SHARE = " in {value} of {among}; usually {usual}"
_SIZE = " {value} in {among}; usually {usual}"
# Each measure's sentence. Of a column's unusual figures, the one that is listed first tells a person most.
WORDING = {
    "repeats": "the rows repeat those of {examples}, apart from their times",
    "copies": "{value} of {among} are copies of another row; usually {usual}",
    "nulls": "{column} is null" + _SHARE,
    "empty_lists": "{column} is an empty list" + _SHARE,
    "null_items": "{column} has a null item" + _SHARE,
    "zeros": "{column} is {zero}" + _SHARE,
    "placeholders": "{column} is a placeholder, such as -999 or unknown," + _SHARE,
    "negatives": "{column} is negative" + _SHARE,
    "hours": "{column} lies in the hours {label}" + _SHARE,
    "list_size": "{column} has a typical length of" + _SIZE,
    "items": "{column} has {label} items" + _SHARE,
    "size": "{column} has a typical {size} of" + _SIZE,
    "drift": "{column} has slowly drifted to {value} times the typical size that it had kept for weeks",
    "new_values": "{column} has a new value, {examples}," + _SHARE,
    "gone": "{column} no longer has {examples}, usually in {value} of the rows",
    "form": "{column} is {label}" + _SHARE,
    "value": "{column} is {label}" + _SHARE,
    "shape": "{column} has the shape {label}" + _SHARE,
    "year_first": "{column} is a date with the year first" + _SHARE,
    "length": "{column} has a length of about {label}" + _SHARE,
    "character": "{column} contains {label}" + _SHARE,
    "tail": "{column} is far too {label}" + _SHARE,
    "precision": "{column} is {precision} {label}" + _SHARE,
    "commonest": "{column} has one and the same value" + _SHARE,
    "distinct": "{column} is distinct" + _SHARE,
    "key": "{label} no longer tells the rows of one time apart",
    "cell": "{column} is {cell} for {entity}; usually {cell_range}",
    "below": "{column} is below {label}" + _SHARE,
    "above": "{column} is above {label}" + _SHARE,
    "link": "{column} no longer goes with {label}: its closest link to a column is {value}; usually {usual}",
}
_PLAIN_NUMBERS = ("size", "list_size", "drift", "cell")  # the other measures are shares
_OF_MINUTES = ("zeros", "negatives", "size", "tail", "commonest")  # for a time beside the time column
_ABOUT_PAIRS = ("below", "above", "link")
# Other rows came than usual, which moves every column a little.
_ABOUT_ROWS = ("repeats", "copies", "gone", "hours")


def causes(unusual: Sequence[Judged]) -> list[tuple[Judged, list[str]]]:
    """Give the most telling figure of each cause, and the other columns that seem to follow from it."""
    by_column: dict[str, list[Judged]] = {}
    for each in unusual:
        by_column.setdefault(each.column, []).append(each)
    told = {column: _most_telling(found) for column, found in by_column.items()}
    strength = {column: max(each.strength for each in found) for column, found in by_column.items()}
    effects = {column: (each.measure, each.has_fallen) for column, each in told.items()}
    alike = Counter(effects.values())

    def depends_on(column: str) -> str | None:
        """Name the column whose own change would explain this one's."""
        measure, label, segment = told[column].measure, told[column].label, told[column].segment
        other = label if measure in _ABOUT_PAIRS else segment[0] if segment else ""
        return other if other in told and told[other].measure not in _ABOUT_PAIRS else None

    def follows(column: str, cause: str) -> bool:
        if depends_on(column) == cause or (effects[column] == effects[cause] and alike[effects[cause]] > 2):
            return True
        if told[cause].measure in _ABOUT_ROWS:
            return strength[column] < 2 * SLIGHT or told[column].measure == "distinct"
        return strength[column] < min(strength[cause] / SLIGHT, SLIGHT)

    def importance(column: str) -> tuple[bool, bool, bool, float]:
        """Put whole rows first, then causes before effects, then what is new and clear, then the strongest."""
        is_news = strength[column] > SLIGHT and not told[column].verdict.lasted
        is_about_rows = told[column].measure in ("repeats", "copies")
        return not is_about_rows, bool(depends_on(column)), not is_news, -strength[column]

    found: dict[str, list[str]] = {}
    for column in sorted(told, key=importance):
        cause = next((each for each in found if follows(column, each)), None)
        if cause is None and len(found) < MOST_FINDINGS:
            found[column] = []
        else:
            found[cause or next(iter(found))].append(column)
    return [(told[column], also) for column, also in found.items()]


def _most_telling(unusual: Sequence[Judged]) -> Judged:
    """Choose the one of a column's unusual figures that says most."""
    # Values that are gone were only crowded out if another has gained far more rows than they had.
    gains = [
        x.kind.unscale(x.verdict.value) - x.kind.unscale(x.verdict.expected)
        for x in unusual
        if x.kind.measure == "value"
    ]
    gain = max(gains, default=0)
    unusual = [x for x in unusual if x.measure != "gone" or SLIGHT * x.kind.unscale(x.verdict.value) > gain]
    strongest = max(min(each.strength, 2 * SLIGHT) for each in unusual)
    crowded = Counter((each.measure, each.segment and each.segment[0]) for each in unusual)

    def rank(each: Judged) -> tuple[bool, bool, int, float]:
        measure = each.measure
        has_receded = each.has_fallen and measure not in (*_PLAIN_NUMBERS, "hours", "distinct")
        return each.strength < strongest / 2, has_receded, list(WORDING).index(measure), -each.strength

    whole = min((each for each in unusual if not each.segment), key=rank, default=None)
    # A change lies within a segment if no other segment of that column has it, and it is clearest there.
    parts = [each for each in unusual if each.segment]
    lone = [each for each in parts if each.segment and crowded[each.measure, each.segment[0]] == 1]
    if whole:
        change = abs(whole.verdict.value - whole.verdict.expected)
        lone = [
            each
            for each in lone
            if each.measure == whole.measure and abs(each.verdict.value - each.verdict.expected) > 2 * change
        ]
    return min(lone, key=rank) if lone else whole or min(parts, key=rank)


def finding(judged: Judged, also: list[str], profiles: Sequence[Profile]) -> Finding:
    """Put a figure into words. `profiles` are a few like partitions, and then the judged one."""
    name, measure, segment = judged.column, judged.measure, judged.segment
    verdict, unscale = judged.verdict, judged.kind.unscale
    columns = {each.name: each for each in profiles[-1].columns}
    amounts = [unscale(x) for x in (verdict.value, *verdict.seen, verdict.low, verdict.high)]
    # An entity's own value is a row's, so the numbers that are kept for ever are its ratios to the usual.
    usual = (unscale(verdict.expected) or 1) if measure == "cell" else 1
    value, *seen, low, high = (float(f"{each / usual:.6g}") for each in amounts)
    write = rounded if measure in _PLAIN_NUMBERS else percent
    ends = [rounded(x) if measure in _PLAIN_NUMBERS else percent(round(x, 7), 2) for x in seen]
    found, usually = write(value), " to ".join(dict.fromkeys(ends))
    if measure == "size":  # the other measures are shares and ratios
        found, usually = quote_figure(found, name), quote_figure(usually, name)
    message = WORDING[measure].format(
        value=found,
        usual=usually,
        cell=quote(rounded(amounts[0], 5), name, shareable=True),
        cell_range=quote(" to ".join(dict.fromkeys(map(rounded, amounts[1:3]))), name, shareable=True),
        **_words(judged, columns, profiles[-1]),
    )
    if measure == "cell":
        segment = ", ".join(profiles[-1].entity_key), judged.label
    return Finding(
        column=name,
        measure=measure,
        value=value,
        expected_min=min(low, high),
        expected_max=max(low, high),
        message=message + (f" (also changed: {_listed(also)})" if also else ""),
        segment={"column": segment[0], "value": segment[1]} if segment else None,
        also=also,
        distribution=distribution(judged, profiles),
    )


def _words(judged: Judged, columns: Mapping[str, ColumnProfile], profile: Profile) -> dict[str, str]:
    """Give the words that stand in a measure's sentence, with row values marked."""
    name, measure, label, segment = judged.column, judged.measure, judged.label, judged.segment
    kind = columns[name].type if name in columns else ""  # the time column may be ignored
    is_text, is_time = kind.startswith("text"), kind in ("timestamp", "date")
    among = f"{judged.rows:,} {'rows' if measure in ('nulls', 'copies') or segment else 'values'}"
    key = profile.entity_key
    if segment:
        among = f"{segment[0]} {quoted(columns[segment[0]], segment[1], bare=True)}'s {among}"
    if measure == "value":
        label = quoted(columns[name], label)
    elif measure in ("shape", "character"):
        label = quote(repr(label), name, shareable=True)
    elif measure == "cell" and len(key) == 1:
        label = quoted(columns[key[0]], label)
    elif measure == "cell":
        label = quote(repr(label))
    is_relative = is_time and "zeros" in columns[name].tallies and measure in _OF_MINUTES
    examples = [
        each if measure == "repeats" else quoted(columns[name], each) for each in judged.kind.examples
    ]
    return {
        "column": f"{name} (in minutes after the row's time)" if is_relative else name,
        "among": among,
        "label": label,
        "entity": f"{', '.join(key)} {label}",
        "examples": _listed(examples),
        "zero": "empty" if is_text else "zero",
        "size": "length" if is_text else "size",
        "precision": "in whole" if is_time else "a multiple of",
    }


def _listed(names: Sequence[str]) -> str:
    more = f" and {len(names) - NAMED:,} more" if len(names) > NAMED else ""
    return ", ".join(names[:NAMED]) + more
