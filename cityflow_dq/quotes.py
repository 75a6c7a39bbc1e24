"""Mark the row values in a sentence, so that it can also be told without them.

Code that puts a row's value in a message wraps it in `quote`, and can then build the message like any other string.
When a result is judged, each marked message is stored as plain text, with its parts beside it as a `Sentence`.
"""

import re
from collections.abc import Collection
from dataclasses import dataclass

HIDDEN = "(hidden)"  # stands where a value is left out
_START, _TEXT, _END = "\ufdd0", "\ufdd1", "\ufdd2"  # Unicode sets these aside for a program's own use
_WITHOUT_MARKS = str.maketrans("", "", _START + _TEXT + _END)
_FIGURE = 2  # the digit that follows the first mark; 0 is a value, and 1 a shareable value
# The end is optional, since a long message may have been cut short.
_MARKED = re.compile(f"{_START}([012])([^{_TEXT}]*){_TEXT}([^{_END}]*){_END}?")


@dataclass(frozen=True)
class Quote:
    """A row value in a sentence."""

    text: str
    column: str = ""  # empty if the text may come from any column, as a whole line does
    shareable: bool = False  # it is a number, a time or a code, which an alert may show
    is_figure: bool = False  # it is computed, but may equal one row's value, as a maximum does


Sentence = list[str | Quote]


def quote(text: object, column: str = "", *, shareable: bool = False) -> str:
    """Mark some text as taken from a row. See `Quote` for the arguments."""
    return _mark(int(shareable), column, text)


def quote_figure(text: object, column: str) -> str:
    """Mark a figure that is computed from a column's values, such as their maximum or their sum."""
    return _mark(_FIGURE, column, text)


def _mark(kind: int, column: str, text: object) -> str:
    name, value = (str(each).translate(_WITHOUT_MARKS) for each in (column, text))
    return f"{_START}{kind}{name}{_TEXT}{value}{_END}"


def split_quotes(marked: str) -> Sentence:
    """Divide marked text into its words and its values."""
    parts: Sentence = []
    start = 0
    for found in _MARKED.finditer(marked):
        kind = int(found[1])
        quoted = Quote(found[3], found[2], shareable=bool(kind), is_figure=kind == _FIGURE)
        parts += [marked[start : found.start()], quoted]
        start = found.end()
    return [part for part in (*parts, marked[start:]) if part]


def as_text(sentence: Sentence) -> str:
    """Give a sentence as a person reads it."""
    return "".join(part if isinstance(part, str) else part.text for part in sentence)


def unmarked(marked: str) -> str:
    """Give marked text as a person reads it, with its values and without their marks."""
    return as_text(split_quotes(marked))


def without_columns(marked: str, columns: Collection[str]) -> str:
    """Hide the values that are, or may be, from these columns. The other values keep their marks."""
    hidden = {"", *columns} if columns else ()
    return _MARKED.sub(lambda found: HIDDEN if found[2] in hidden else found[0], marked)
