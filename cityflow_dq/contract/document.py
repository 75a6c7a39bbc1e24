"""Read the YAML of a contract or a project, within limits and with the line of every key."""

import re
from codecs import BOM_UTF16_BE, BOM_UTF16_LE
from collections.abc import Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from itertools import accumulate
from pathlib import Path
from typing import Any

import yaml

from cityflow_dq.errors import ContractError, Problem

MAX_BYTES = 1_000_000
MAX_DEPTH = 32
MAX_NODES = 200_000  # with aliases expanded
MAX_CHARACTERS = 4_000_000  # with aliases expanded
MAX_KEY = 1_000
MAX_DESCRIPTION = 20_000
MAX_OPEN_BRACKETS = 200  # within one text, which a parser of SQL, patterns or Markdown may be given
_ADVISED_CHARACTERS = 300  # of a line that is not valid YAML

Where = tuple[str | int, ...]  # the keys and indexes that lead to a value, such as ("checks", "positive")

# What a line that is not valid YAML looks like, and what to do about it.
_NO_SPACE = (r"^ *\w+:[^\s]", "Put a space after each key's colon.")
_COMMON_MISTAKES = (
    (r"^ *\t", "Indent with spaces, not tabs."),
    (r"^```", "Remove the code fence."),
    (r"^---", "A file holds one contract or project."),
    (r'".*\\', "Put text with a backslash in single quotes."),
    (
        r""": +([>!*%@`]|["'[].*["'\]] *[^\s,}])|^[^{]*: .*: |\{.*\(.*,""",
        "Put the whole value in quotes, doubling any single quote within single quotes.",
    ),
)


class Loader(yaml.CSafeLoader):
    """Reads NO, on and 010 as the text that they look like, unlike YAML 1.1."""


Loader.yaml_implicit_resolvers = {
    first: [(tag, pattern) for tag, pattern in resolvers if not tag.endswith((":bool", ":int", ":value"))]
    for first, resolvers in yaml.CSafeLoader.yaml_implicit_resolvers.items()
}
for _tag, _pattern, _first in (
    ("bool", r"true|True|TRUE|false|False|FALSE", "tTfF"),
    ("int", r"[-+]?(0|[1-9][0-9_]*)", "-+0123456789"),
):
    Loader.add_implicit_resolver(f"tag:yaml.org,2002:{_tag}", re.compile(f"^(?:{_pattern})$"), list(_first))


def _exact_number(loader: Loader, node: yaml.ScalarNode) -> float | Decimal:
    """Read a number as a float, unless that would lose some of its digits."""
    number = loader.construct_yaml_float(node)
    is_plain = re.fullmatch(r"[-+]?[0-9]*\.[0-9]*", node.value)
    return Decimal(node.value) if is_plain and Decimal(node.value) != Decimal(repr(number)) else number


Loader.add_constructor("tag:yaml.org,2002:float", _exact_number)


@dataclass(frozen=True)
class Document:
    """One file's keys and values, with the line of each and the text that they were read from."""

    path: Path
    data: dict[str, Any]
    lines: dict[Where, int]
    text: str


def problem_at(documents: Sequence[Document], where: Where, message: str) -> Problem:
    """Place a message at the deepest key of `where` that is written, in the first document that has it."""
    document, written = _deepest_written(documents, where)
    key = ".".join(map(shown_key, where[: len(written)]))
    return Problem(message, document.path, document.lines[written], key)


def shown_key(key: str | int) -> str:
    """Give a key for a message. A typing mistake can turn an address into a key, and that may hold a secret."""
    return "<an address>" if re.search(r":/|:.*@", str(key)) else str(key)


def line_of(documents: Sequence[Document], where: Where) -> tuple[Path, int]:
    """Find the file and line of a key, or of the nearest one that holds it."""
    document, written = _deepest_written(documents, where)
    return document.path, document.lines[written]


def _deepest_written(documents: Sequence[Document], where: Where) -> tuple[Document, Where]:
    """Find the longest start of a key path that is written in a document, and that document."""
    # The parts of a combined check may be written as a list, and are then called part_1 and so on.
    listed = tuple(int(m[1]) - 1 if (m := re.fullmatch(r"part_(\d+)", str(step))) else step for step in where)
    return next(
        (document, spelling[:depth])
        for depth in range(len(where), -1, -1)
        for document in documents
        for spelling in (where, listed)
        if spelling[:depth] in document.lines
    )


def read_document(path: Path, what: str = "contract", keys: str = "`extends` or `columns`") -> Document:
    """Read a YAML mapping. Errors call the file `what`, and name `keys` as those that it should hold."""
    text = _read_text(path, what)
    try:
        _refuse_deep_nesting(path, text)
        loader = Loader(text)
        root = loader.get_single_node()
        if not isinstance(root, yaml.MappingNode):
            raise ContractError(f"{path} is not a {what}: it should hold keys such as {keys}.")
        converter = _Converter(loader, path)
        return Document(path, converter.convert(root, ()), converter.lines, text)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        # A colon without its space shows only on the next line.
        advice = _advice(text, line) or _advice(text, line - 1, _NO_SPACE)
        problem = str(error.problem)[:_ADVISED_CHARACTERS]
        raise ContractError(Problem(f"not valid YAML: {problem}. {advice}".strip(), path, line)) from None
    except yaml.YAMLError:
        raise ContractError(f"{path} holds control characters. Save it as plain text in UTF-8.") from None


def _read_text(path: Path, what: str) -> str:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise ContractError(f"{path} is over the limit of {MAX_BYTES:,} bytes for a {what}.")
        content = path.read_bytes()
        text = content.decode("utf-16" if content.startswith((BOM_UTF16_LE, BOM_UTF16_BE)) else "utf-8-sig")
    except OSError as error:
        raise ContractError(f"Cannot read the {what} {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise ContractError(f"{path} is not text in UTF-8. Save it in that encoding.") from None
    for number, line in enumerate(text.splitlines(), 1):
        if re.match(r"[ -]*(\w+:)?\xa0", line):  # YAML would take it for part of a key
            message = "it has a no-break space. Replace it with a plain one."
            raise ContractError(Problem(message, path, number))
    return text


def _advice(text: str, line: int, *mistakes: tuple[str, str]) -> str:
    written = "".join(text.splitlines()[line - 1 : line])[:_ADVISED_CHARACTERS]
    fitting = (advice for pattern, advice in mistakes or _COMMON_MISTAKES if re.search(pattern, written))
    return next(fitting, "")


def _refuse_deep_nesting(path: Path, text: str) -> None:
    """Measure the depth before composing the nodes, since that recurses and could overflow the stack."""
    depth = 0
    try:
        for event in yaml.parse(text, Loader=Loader):
            depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
            if depth > MAX_DEPTH:
                break
        else:
            return
    except yaml.MarkedYAMLError as error:
        if "nesting depth" not in str(error.problem):  # the scanner reads ahead, and has a limit of its own
            raise
    raise ContractError(f"{path} is nested deeper than the limit of {MAX_DEPTH} levels.")


@dataclass
class _Converter:
    """Turns YAML's nodes into plain values, counting what their aliases expand to."""

    loader: Loader
    path: Path
    lines: dict[Where, int] = field(default_factory=dict)
    characters: int = 0

    def convert(self, node: yaml.Node, where: Where) -> Any:
        line = self.lines.setdefault(where, node.start_mark.line + 1)
        if len(self.lines) > MAX_NODES or len(where) > MAX_DEPTH:
            raise self._too_large(line)
        if isinstance(node, yaml.SequenceNode):
            return [self.convert(item, (*where, n)) for n, item in enumerate(node.value)]
        if isinstance(node, yaml.MappingNode):
            return self._mapping(node, where)
        self._check_size(node.value, line, MAX_DESCRIPTION if where[-1] == "description" else MAX_BYTES)
        return self._scalar(node, line)

    def _mapping(self, node: yaml.MappingNode, where: Where) -> dict[str, Any]:
        mapping: dict[str, Any] = {}
        merged: dict[str, Any] = {}
        for key, value in node.value:
            name, line = key.value, key.start_mark.line + 1
            if not isinstance(name, str):
                raise self._error(line, "a key must be text. Put it in quotes.")
            self._check_size(name, line, MAX_KEY)
            if (*where, name) in self.lines:
                earlier = self.lines[*where, name]
                raise self._error(line, f"{shown_key(name)!r} is repeated; it is also on line {earlier}.")
            self.lines[*where, name] = line
            converted = self.convert(value, (*where, name))
            if key.tag.endswith(":merge"):
                merged = self._merged(converted, line)
            elif converted is not None or value.value:
                mapping[name] = converted
            elif where:  # an empty section is harmless, but a blank value must not pass for `null`
                hint = " Within { }, put text that holds a comma in quotes." if node.flow_style else ""
                raise self._error(
                    line, f"{shown_key(name)!r} has no value. Give it one, or write null.{hint}"
                )
        return merged | mapping

    def _merged(self, given: Any, line: int) -> dict[str, Any]:
        """Join the mappings that follow `<<`. Of two with the same key, the first wins."""
        merged: dict[str, Any] = {}
        for mapping in given if isinstance(given, list) else [given]:
            if not isinstance(mapping, dict):
                raise self._error(line, "`<<` takes a mapping or a list of them, such as *a or [*a, *b].")
            merged.update({key: value for key, value in mapping.items() if key not in merged})
        return merged

    def _scalar(self, node: yaml.Node, line: int) -> Any:
        shown = shown_key(node.value[:60])
        if not getattr(node, "style", None) and re.fullmatch(r"[\u2018-\u201e].*[\u2018-\u201e]", node.value):
            raise self._error(line, f"the curly quotes of {shown} would be text. Use straight ones.")
        try:
            return self.loader.construct_object(node)
        except (ValueError, ArithmeticError, LookupError, AttributeError) as error:  # as for a wrong tag
            raise self._error(line, f"{shown!r} cannot be read: {str(error)[:200]}.") from None

    def _check_size(self, text: str, line: int, longest: int) -> None:
        """Refuse a text that is too long, by itself or with all before it, or whose brackets go too deep."""
        self.characters += len(text)
        if self.characters > MAX_CHARACTERS:
            raise self._too_large(line)
        if len(text) > longest:
            raise self._error(line, f"{text[:20]!r}... is over the limit of {longest:,} characters.")
        if len(text) > MAX_OPEN_BRACKETS:
            steps = (1 if bracket in "([{" else -1 for bracket in re.findall(r"[][(){}]", text))
            depths = accumulate(steps, lambda depth, step: max(depth + step, 0), initial=0)
            if max(depths) > MAX_OPEN_BRACKETS:
                raise self._error(line, f"its brackets nest deeper than the limit of {MAX_OPEN_BRACKETS}.")

    def _too_large(self, line: int) -> ContractError:
        limits = f"{MAX_NODES:,} values, {MAX_CHARACTERS:,} characters and {MAX_DEPTH} levels"
        return self._error(line, f"the file, as its aliases expand, is over the limit of {limits}.")

    def _error(self, line: int, problem: str) -> ContractError:
        return ContractError(Problem(problem, self.path, line))
