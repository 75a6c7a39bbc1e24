"""A contract's YAML, read within limits and with the line of every key."""

import re
from codecs import BOM_UTF16_BE, BOM_UTF16_LE
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from cityflow_dq.errors import ContractError

MAX_BYTES = 1_000_000
MAX_DEPTH = 32
MAX_NODES = 200_000  # counted with aliases expanded

Where = tuple[str | int, ...]

# What a line that is not valid YAML looks like, and what to do about it.
_NO_SPACE = (r"^ *\w+:[^\s]", "Put a space after each key's colon.")
_SLIPS = (
    (r"^ *\t", "Indent with spaces, not tabs."),
    (r"^```", "Remove the code fence."),
    (r"^---", "A file holds one contract."),
    (r'".*\\', "Put text with a backslash in single quotes."),
    (
        r""": +([>!*%@`]|["'[].*["'\]] *[^\s,}])|^[^{]*: .*: |\{.*\(.*,""",
        "Put the whole value in quotes, doubling any single quote within single quotes.",
    ),
)


class _Loader(yaml.CSafeLoader):
    """Reads NO, on and 010 as the text that they look like, unlike YAML 1.1."""


_Loader.yaml_implicit_resolvers = {
    first: [(tag, pattern) for tag, pattern in resolvers if not tag.endswith((":bool", ":int", ":value"))]
    for first, resolvers in yaml.CSafeLoader.yaml_implicit_resolvers.items()
}
for _tag, _pattern, _first in (
    ("bool", r"true|True|TRUE|false|False|FALSE", "tTfF"),
    ("int", r"[-+]?(0|[1-9][0-9_]*)", "-+0123456789"),
):
    _Loader.add_implicit_resolver(f"tag:yaml.org,2002:{_tag}", re.compile(f"^(?:{_pattern})$"), list(_first))


@dataclass(frozen=True)
class Document:
    path: Path
    data: dict[str, Any]
    lines: dict[Where, int]


def locate(documents: Sequence[Document], where: Where) -> str:
    """`file:line: key.key`, for the deepest part of `where` that is written down, in the nearest document."""
    # Parts that are written as a list are named by their place in it.
    listed = tuple(int(m[1]) - 1 if (m := re.fullmatch(r"part_(\d+)", str(step))) else step for step in where)
    document, written = next(
        (document, spelling[:depth])
        for depth in range(len(where), -1, -1)
        for document in documents
        for spelling in (where, listed)
        if spelling[:depth] in document.lines
    )
    keys = ".".join(map(str, where[: len(written)]))
    return f"{document.path}:{document.lines[written]}" + (f": {keys}" if keys else "")


def read_document(path: Path) -> Document:
    text = _read_text(path)
    lines: dict[Where, int] = {}
    try:
        _refuse_deep_nesting(path, text)
        loader = _Loader(text)
        root = loader.get_single_node()
        if not isinstance(root, yaml.MappingNode):
            raise ContractError(
                f"{path} is not a contract: it should hold keys such as `extends` or `columns`."
            )
        return Document(path, _convert(loader, root, (), lines, path), lines)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        # A colon without its space shows only on the next line.
        advice = _advice(text, line) or _advice(text, line - 1, _NO_SPACE)
        raise ContractError(f"{path}:{line}: not valid YAML: {error.problem}. {advice}".strip()) from None
    except yaml.YAMLError:
        raise ContractError(f"{path} holds control characters. Save it as plain text in UTF-8.") from None


def _read_text(path: Path) -> str:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise ContractError(f"{path} is over the limit of {MAX_BYTES:,} bytes for a contract.")
        content = path.read_bytes()
        text = content.decode("utf-16" if content.startswith((BOM_UTF16_LE, BOM_UTF16_BE)) else "utf-8-sig")
    except OSError as error:
        raise ContractError(f"Cannot read the contract {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise ContractError(f"{path} is not text in UTF-8. Save it in that encoding.") from None
    for number, line in enumerate(text.splitlines(), 1):
        if re.match(r"[ -]*(\w+:)?\xa0", line):  # YAML would take it for part of a key
            raise ContractError(f"{path}:{number}: it has a no-break space. Replace it with a plain one.")
    return text


def _advice(text: str, line: int, *slips: tuple[str, str]) -> str:
    written = "".join(text.splitlines()[line - 1 : line])
    return next((advice for pattern, advice in slips or _SLIPS if re.search(pattern, written)), "")


def _refuse_deep_nesting(path: Path, text: str) -> None:
    depth = 0
    try:
        for event in yaml.parse(text, Loader=_Loader):
            depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
            if depth > MAX_DEPTH:
                break
        else:
            return
    except yaml.MarkedYAMLError as error:
        if "nesting depth" not in str(error.problem):  # the scanner reads ahead, and has a limit of its own
            raise
    raise ContractError(f"{path} is nested deeper than the limit of {MAX_DEPTH} levels.")


def _convert(loader: _Loader, node: yaml.Node, where: Where, lines: dict[Where, int], path: Path) -> Any:
    line = lines.setdefault(where, node.start_mark.line + 1)
    if len(lines) > MAX_NODES or len(where) > MAX_DEPTH:
        raise ContractError(f"{path}:{line}: its aliases expand past the limits of a contract.")
    if isinstance(node, yaml.SequenceNode):
        return [_convert(loader, item, (*where, n), lines, path) for n, item in enumerate(node.value)]
    if not isinstance(node, yaml.MappingNode):
        return _scalar(loader, node, f"{path}:{line}")
    mapping: dict[str, Any] = {}
    merged: dict[str, Any] = {}
    for key, value in node.value:
        name, line = key.value, key.start_mark.line + 1
        if not isinstance(name, str):
            raise ContractError(f"{path}:{line}: a key must be text. Put it in quotes.")
        if (*where, name) in lines:
            raise ContractError(
                f"{path}:{line}: {name!r} is repeated; it is also on line {lines[*where, name]}."
            )
        lines[*where, name] = line
        converted = _convert(loader, value, (*where, name), lines, path)
        if key.tag.endswith(":merge") and isinstance(converted, dict):
            merged = converted
        elif converted is not None or value.value:
            mapping[name] = converted
        elif where:  # an empty section is harmless; elsewhere a blank must not pass for `null`, which removes
            comma = " Within { }, put text that holds a comma in quotes." if node.flow_style else ""
            raise ContractError(f"{path}:{line}: {name!r} has no value. Give it one, or write null.{comma}")
    return merged | mapping


def _scalar(loader: _Loader, node: yaml.Node, at: str) -> Any:
    if not getattr(node, "style", None) and re.fullmatch(r"[\u2018-\u201e].*[\u2018-\u201e]", node.value):
        raise ContractError(f"{at}: the curly quotes of {node.value[:60]} would be text. Use straight ones.")
    try:
        return loader.construct_object(node)
    except (ValueError, LookupError, AttributeError) as error:  # the last two: a tag that misfits
        raise ContractError(f"{at}: {node.value[:60]!r} cannot be read: {error}.") from None
