"""Keep row values out of what is stored or sent: copy a result or a report with only what an audience may see."""

import hashlib
import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from typing import Any, TypeVar

from cityflow_dq.contract import Contract
from cityflow_dq.privacy.audiences import AfterErasure, Audience, Elsewhere, Home, Row
from cityflow_dq.privacy.columns import codes_among as codes_among
from cityflow_dq.privacy.columns import sensitive_columns as sensitive_columns
from cityflow_dq.quotes import HIDDEN, Quote, Sentence, as_text, split_quotes, unmarked
from cityflow_dq.results import Finding, Report, Result

AnyResult = TypeVar("AnyResult", bound=Result)
Judged = TypeVar("Judged", bound=Result | Report)


def without_sensitive(contract: Contract, judged: Judged) -> Judged:
    """Take the sensitive columns' values out of a result or a report, and the marks out of its sentences."""
    return _redact(judged, Home(contract))


def shareable(contract: Contract, judged: Judged) -> Judged:
    """Give a result or a report as alerts and Dagster may have it: with numbers, times and codes, but no other text."""
    return _redact(judged, Elsewhere(contract))


def without_values(report: Report) -> Report:
    """Give a report as history keeps it for ever: with its counts and figures, and no row's values."""
    return _redact(report, Audience())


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


def segment_alias(value: str) -> str:
    """Give the name under which a check against history knows a value of a sensitive column."""
    is_alias = re.fullmatch(r"null|#[0-9a-f]{8}", value)
    return value if is_alias else f"#{hashlib.md5(value.encode()).hexdigest()[:8]}"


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
        results.append(result.model_copy(update={"quoting": [[Quote(text)] for text in texts if text]}))
    return report.model_copy(update={"results": results, "quoting": [[Quote(note)] for note in report.notes]})


class _Sentences:
    """Rewrites the sentences of one result or report for an audience, and collects those that still quote."""

    def __init__(self, audience: Audience, quoting: Iterable[Sentence]) -> None:
        self.audience = audience
        self.quoting: list[Sentence] = []
        self._known = {as_text(each): each for each in sorted(quoting, key=lambda each: -len(as_text(each)))}

    def rewrite(self, text: str) -> str:
        parts = [
            HIDDEN if isinstance(part, Quote) and self.audience.hides(part) else part
            for piece in split_quotes(text)
            for part in (self._parts_of(piece) if isinstance(piece, str) else [piece])
        ]
        if any(isinstance(part, Quote) for part in parts) and parts not in self.quoting:
            self.quoting.append(parts)
        return as_text(parts)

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
    if audience.is_sensitive(finding.column):
        update |= dict.fromkeys(("value", "expected_min", "expected_max"))
    return finding.model_copy(update=update)


def _redact_result(result: AnyResult, audience: Audience) -> AnyResult:
    if result.value is not None and audience.hides_figure(
        result
    ):  # it was judged before its column was marked
        result = result.model_copy(update={"value": None, "message": f"the figure is {HIDDEN}"})
    has_values = result.sample or result.findings or result.quoting or result.codes
    if not (has_values or result.error or result.finding) and unmarked(result.message) == result.message:
        return result  # as most are
    sentences = _Sentences(audience, result.quoting)
    message = sentences.rewrite(result.message)
    if message == HIDDEN and not result.error:
        message = f"{result.failing_rows:,} of {result.evaluated_rows:,} {result.unit} fail"
    codes = {
        column: [code for code in codes if not audience.hides(Quote(code, column, shareable=True))]
        for column, codes in result.codes.items()
    }
    update = {
        "message": message,
        "error": result.error and sentences.rewrite(result.error),
        "finding": result.finding and sentences.rewrite(result.finding),
        "findings": [_redact_finding(each, sentences, result) for each in result.findings],
        "sample": audience.sample(result),
        "codes": {column: shown for column, shown in codes.items() if shown},
        "quoting": sentences.quoting,
    }
    return result.model_copy(update=update)


def _redact(judged: Judged, audience: Audience) -> Judged:
    if not isinstance(judged, Report):
        return _redact_result(judged, audience)
    results = [_redact_result(each, audience) for each in judged.results]
    sentences, reasons = _Sentences(audience, judged.quoting), judged.reasons
    for before, after in zip(judged.results, results, strict=True):
        if before.message != after.message:  # a reason repeats its check's message
            reasons = [reason.replace(before.message, after.message) for reason in reasons]
    # A series is named by a segment's value, unless it is one of a summary's measures.
    observations = dict(judged.observations)
    for name in observations.keys() - {result.name for result in results if result.unit == "measures"}:
        shown = {key: at for key, at in observations[name].items() if not audience.hides_series(key)}
        if shown == observations[name] or "" in shown or isinstance(audience, AfterErasure):
            observations[name] = shown
        else:  # the hidden segments would seem to have had no rows
            del observations[name]
    update = {
        "results": results,
        "reasons": list(map(sentences.rewrite, reasons)),
        "notes": [note for note in map(sentences.rewrite, judged.notes) if note != HIDDEN],
        "quoting": sentences.quoting,
        "observations": observations,
    }
    return judged.model_copy(update=update)
