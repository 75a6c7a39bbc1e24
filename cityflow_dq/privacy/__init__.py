"""Keep row values out of what is stored or sent: copy a result or a report with only what an audience may see."""

import hmac
import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, TypeVar

from cityflow_dq.checks import Volume
from cityflow_dq.contract import Contract
from cityflow_dq.privacy.audiences import AfterErasure, Audience, Elsewhere, Expired, Home, Row, Unsearched
from cityflow_dq.privacy.columns import codes_among as codes_among
from cityflow_dq.privacy.columns import sensitive_columns as sensitive_columns
from cityflow_dq.quotes import HIDDEN, Quote, Sentence, as_text, split_quotes, unmarked
from cityflow_dq.results import Finding, Observations, Report, Result, Total

AnyResult = TypeVar("AnyResult", bound=Result)
Judged = TypeVar("Judged", bound=Result | Report)

_NO_FIGURES = dict.fromkeys(("value", "expected", "expected_min", "expected_max"))
_ALIAS_DIGITS = 12  # enough that no two of a column's values share one


def without_sensitive(contract: Contract, judged: Judged) -> Judged:
    """Take the sensitive columns' values out of a result or a report, and the marks out of its sentences."""
    return _redact(judged, Home(contract))


def shareable(contract: Contract, judged: Judged) -> Judged:
    """Give a result or a report as alerts and Dagster may have it: with numbers, times and codes, but no other text."""
    return _redact(judged, Elsewhere(contract))


def without_values(report: Report) -> Report:
    """Give a report as the change log keeps it for ever: with counts and shares, and nothing that a row holds."""
    return _redact(report, Audience())


def without_rows(report: Report) -> Report:
    """Give a report as an expired partition keeps it: with its figures, but no samples or quoted values."""
    return _redact(report, Expired())


def without_single_values(contract: Contract, report: Report) -> Report:
    """Take out of a report whatever could be any one row's value. Its totals stay."""
    return _redact(report, Unsearched(contract))


def without_erased(
    report: Report, values: Iterable[object], positions: Collection[tuple[str, int]] = ()
) -> Report:
    """Take some values out of a report, and all that may come from the rows at these positions."""
    return _redact(report, AfterErasure(values, positions))


def without_words(text: str, values: Iterable[str]) -> str:
    """Hide some values in free text, wherever they stand as whole words, in any case."""
    for value in sorted(values, key=len, reverse=True):
        text = re.sub(rf"(?<!\w){re.escape(value)}(?!\w)", HIDDEN, text, flags=re.IGNORECASE)
    return text


def segment_alias(salt: str, value: str) -> str:
    """Give the name under which `volume` counts a sensitive value. No guess can be tested without the home's salt."""
    if re.fullmatch(rf"null|#[0-9a-f]{{{_ALIAS_DIGITS}}}", value):
        return value
    return f"#{hmac.digest(salt.encode(), value.encode(), 'sha256').hex()[:_ALIAS_DIGITS]}"


def with_aliases(
    observations: Mapping[str, Observations], contract: Contract, columns: Collection[str], salt: str
) -> dict[str, Observations]:
    """Put aliases in the place of the values that `volume` checks have counted in these columns."""
    aliased = dict(observations)
    for name, check in contract.checks.items():
        if isinstance(check, Volume) and check.by in columns:
            for key in aliased.keys() & {name, *check.renamed_from}:
                aliased[key] = {segment_alias(salt, value): seen for value, seen in aliased[key].items()}
    return aliased


def shareable_rows(contract: Contract, rows: Sequence[Row]) -> list[Row]:
    """Give a table's rows as a preview in Dagster may show them."""
    audience, codes = Elsewhere(contract), {}
    for name in rows[0] if rows else ():
        counts = Counter(row[name] for row in rows if isinstance(row[name], str))
        codes[name] = list(codes_among(name, counts))
    return [{name: audience.cell(name, value, codes) for name, value in row.items()} for row in rows]


def mark_old_report(report: Report) -> Report:
    """Prepare a report from before values were marked: each sentence that could hold one counts as a value."""
    results = []
    for result in report.results:
        texts = [result.error, result.finding, *(each.message for each in result.findings)]
        drawn = [each.distribution for each in result.findings if each.distribution]
        texts += [label for distribution in drawn for label in distribution.labels]
        if result.findings or (result.failing_rows and result.unit in ("segments", "files")):
            texts.append(result.message)
        quoting: list[Sentence] = [[Quote(text)] for text in texts if text]
        if result.unit == "totals" or (result.unit in ("groups", "measures") and result.value is not None):
            quoting.append([Quote(result.message, shareable=True, is_figure=True)])
        results.append(result.model_copy(update={"quoting": quoting}))
    return report.model_copy(update={"results": results, "quoting": [[Quote(note)] for note in report.notes]})


class _Sentences:
    """Rewrites the sentences of one result or report for an audience, and collects those that still quote."""

    def __init__(self, audience: Audience, quoting: Iterable[Sentence]) -> None:
        self.audience = audience
        self.quoting: list[Sentence] = []
        self._known = {as_text(each): each for each in sorted(quoting, key=lambda each: -len(as_text(each)))}

    def hides_figure_in(self, text: str) -> bool:
        """Tell whether a sentence quotes a figure that is hidden."""
        quotes = (part for part in self._split(text) if isinstance(part, Quote))
        return any(each.is_figure and self.audience.hides(each) for each in quotes)

    def rewrite(self, text: str) -> str:
        parts = [
            HIDDEN if isinstance(part, Quote) and self.audience.hides(part) else part
            for part in self._split(text)
        ]
        if any(isinstance(part, Quote) for part in parts) and parts not in self.quoting:
            self.quoting.append(parts)
        return as_text(parts)

    def _split(self, text: str) -> Sentence:
        """Divide a sentence into words and values, whether it still has its marks or was stored."""
        pieces = split_quotes(text)
        return [
            part for each in pieces for part in (self._parts_of(each) if isinstance(each, str) else [each])
        ]

    def _parts_of(self, text: str) -> Sentence:
        """Look up the parts of a stored sentence. Words may have been added around it since."""
        if text in self._known:
            return self._known[text]
        for known, parts in self._known.items():
            if len(parts) > 1 and known in text:  # a lone value, such as a bar's label, could be in any word
                before, _, after = text.partition(known)
                return [*self._parts_of(before), *parts, *self._parts_of(after)]
        return [text] if text else []


def _redact_finding(finding: Finding, sentences: _Sentences, result: Result) -> Finding:
    audience, segment, drawn = sentences.audience, finding.segment, finding.distribution
    update: dict[str, Any] = {"message": sentences.rewrite(finding.message), "distribution": None}
    if segment and (value := segment["value"]) is not None:
        is_safe = not isinstance(value, str) or value in result.codes.get(segment["column"], ())
        if audience.hides(Quote(str(value), segment["column"], is_safe)):
            update["segment"] = segment | {"value": HIDDEN}
    if drawn and not audience.hides(Quote("", finding.column, shareable=True)):
        labels = list(map(sentences.rewrite, drawn.labels))
        update["distribution"] = drawn.model_copy(update={"labels": labels})
    hides_size = finding.measure == "size" and audience.hides(Quote("", finding.column, True, is_figure=True))
    if hides_size or audience.is_sensitive(finding.column):
        update |= dict.fromkeys(("value", "expected_min", "expected_max"))
    return finding.model_copy(update=update)


def _redact_result(result: AnyResult, audience: Audience) -> AnyResult:
    has_values = result.sample or result.findings or result.quoting or result.codes
    if not (has_values or result.error or result.finding) and unmarked(result.message) == result.message:
        return result  # as most are
    audience = audience.for_result(result)
    sentences = _Sentences(audience, result.quoting)
    message = sentences.rewrite(result.message)
    if message == HIDDEN and not result.error:
        message = f"{result.failing_rows:,} of {result.evaluated_rows:,} {result.unit} fail"
    codes = {
        column: [code for code in codes if not audience.hides(Quote(code, column, shareable=True))]
        for column, codes in result.codes.items()
    }
    findings = [_redact_finding(each, sentences, result) for each in result.findings]
    update: dict[str, Any] = {
        "message": message,
        "error": result.error and sentences.rewrite(result.error),
        "finding": result.finding and sentences.rewrite(result.finding),
        "findings": findings,
        "sample": audience.sample(result),
        "codes": {column: shown for column, shown in codes.items() if shown},
        "quoting": sentences.quoting,
    }
    # A result with findings repeats the figures of the first.
    hides_figures = findings[0].value is None if findings else sentences.hides_figure_in(result.message)
    if hides_figures:
        update |= _NO_FIGURES
    return result.model_copy(update=update)


def _redact(judged: Judged, audience: Audience) -> Judged:
    if not isinstance(judged, Report):
        return _redact_result(judged, audience)
    results = [_redact_result(each, audience) for each in judged.results]
    sentences, reasons = _Sentences(audience, judged.quoting), judged.reasons
    for before, after in zip(judged.results, results, strict=True):
        if before.message != after.message:  # a reason repeats its check's message
            reasons = [reason.replace(before.message, after.message) for reason in reasons]

    def shown(totals: Mapping[str, Total]) -> dict[str, Total]:
        return {name: total for name, total in totals.items() if not audience.hides_measure(name)}

    changes = judged.changes
    update = {
        "results": results,
        "reasons": list(map(sentences.rewrite, reasons)),
        "notes": [note for note in map(sentences.rewrite, judged.notes) if note != HIDDEN],
        "quoting": sentences.quoting,
        "observations": _redact_observations(judged, audience),
        "totals": shown(judged.totals),
        "quarantined_totals": shown(judged.quarantined_totals),
        "changes": changes and changes.model_copy(update={"totals": shown(changes.totals)}),
    }
    return judged.model_copy(update=update)


def _redact_observations(report: Report, audience: Audience) -> dict[str, Observations]:
    """Drop the hidden series. Each is named after a measure or a segment, or is "" for the whole partition."""
    of_measures, kept = {result.name for result in report.results if result.unit == "measures"}, {}
    for check, series in report.observations.items():
        hides = audience.hides_measure if check in of_measures else audience.hides_segment
        shown = {name: seen for name, seen in series.items() if not (name and hides(name))}
        # With only some segments left, the others would seem to have had no rows. That is true only of erased ones.
        if shown == series or "" in shown or check in of_measures or isinstance(audience, AfterErasure):
            kept[check] = shown
    return kept
