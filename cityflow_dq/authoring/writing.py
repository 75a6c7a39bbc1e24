"""Write drafted and converted contracts as YAML, with a project file if there are several."""

import os
import re
from collections.abc import Mapping, Sequence
from decimal import Decimal
from pathlib import Path
from typing import Any

import yaml

from cityflow_dq.authoring.tables import Keys, Table
from cityflow_dq.contract.parts import identifier
from cityflow_dq.errors import UsageError
from cityflow_dq.pipeline.project import PROJECT_FILE
from cityflow_dq.places import absolute

_WIDTH = 110  # characters in a line of YAML


def contract_files(
    tables: Sequence[Table], out: Path, how_to_pick: str, *, with_project: bool = True
) -> dict[Path, str]:
    """Return the text of each file to write. `out` is a YAML file for one table, or else a folder.

    `how_to_pick` tells the user how to choose one table, if there are several and `out` is a file.
    """
    is_file = out.suffix in (".yaml", ".yml") and not out.is_dir()
    if len(tables) > 1 and is_file:
        raise UsageError(
            f"The input has {len(tables)} tables. Give --out FOLDER, or pick one with {how_to_pick}."
        )
    folder = (out.parent if is_file else out).absolute()
    texts: dict[Path, str] = {}
    datasets = {}
    for table in tables:
        path = out if is_file else folder / f"{identifier(table.name, [Path(PROJECT_FILE).stem])}.yaml"
        if table.place:
            table.keys["source"] = {"place": table.place} | table.keys.get("source", {})
        table.keys = _relative(table.keys, folder)
        table.drop_what_cannot_run()
        texts[path] = contract_text(table)
        datasets[table.name] = {"contract": path.name, "source": table.place or Path("data", table.name)}
    if with_project and not is_file:
        texts[folder / PROJECT_FILE] = dump(_relative({"datasets": datasets}, folder))
    return texts


def contract_text(table: Table) -> str:
    """Write a contract with its comments. Each column, check and other entry takes one line if it fits."""
    lines = [_comment(line) for line in table.heading]
    columns = {name: each["type"] if len(each) == 1 else each for name, each in table.columns.items()}
    keys = table.contract | {"columns": columns}
    for key, value in sorted(keys.items(), key=lambda item: isinstance(item[1], dict)):  # the sections last
        if not isinstance(value, dict):
            lines.append(_entry(key, value, table.comments.get((key,))))
            continue
        lines += ["", f"{key}:"]
        for name, entry in value.items():
            text = _entry(name, entry, table.comments.get((key, name)))
            lines += [f"  {line}" for line in text.split("\n")]
    return "\n".join([*lines, *(_comment(f"Left out: {line}") for line in table.left_out)]) + "\n"


def _entry(key: str, value: Any, comment: str | None) -> str:
    """Write a key and its value on one line if they fit, with the comment beside or above them."""
    line = dump({key: value}, default_flow_style=True).strip()[1:-1]  # without the outer braces
    if "\n" in line or line.startswith("? ") or len(line) > _WIDTH:
        line = dump({key: value}).removesuffix("...\n").removesuffix("\n")
    if not comment:
        return line
    is_short = "\n" not in line and len(line) + len(comment) < _WIDTH
    return f"{line}  {_comment(comment)}" if is_short else f"{_comment(comment)}\n{line}"


def _comment(text: str) -> str:
    """Make a one-line comment. Line breaks in the text are escaped, so that it cannot become YAML."""
    return "# " + "".join(each if each.isprintable() else repr(each)[1:-1] for each in text)


def _relative(value: Any, folder: Path) -> Any:
    """Make each path in a value relative to the folder that is written to."""
    if isinstance(value, Mapping):
        return {key: _relative(each, folder) for key, each in value.items()}
    if isinstance(value, str) and (database := re.fullmatch(r"duckdb://([^$].*?)(\?table=.*)", value)):
        return f"duckdb://{_relative(absolute(database[1]), folder)}{database[2]}"
    return Path(os.path.relpath(folder / value, folder)).as_posix() if isinstance(value, Path) else value


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True

    def represent_text(self, text: str) -> yaml.ScalarNode:
        # A contract refuses bare curly quotes and no-break spaces, as likely typing mistakes.
        needs_quotes = re.search("[\u2018-\u201e]", text) or not text.replace("\n", "").isprintable()
        style = '"' if needs_quotes else "|" if "\n" in text else None
        return self.represent_scalar("tag:yaml.org,2002:str", text, style)


_Dumper.add_representer(str, _Dumper.represent_text)
_Dumper.add_representer(
    Decimal, lambda to, number: to.represent_scalar("tag:yaml.org,2002:float", f"{number:f}")
)


def dump(document: Keys, *, default_flow_style: bool = False) -> str:
    return yaml.dump(
        document,
        Dumper=_Dumper,
        default_flow_style=default_flow_style,
        sort_keys=False,
        allow_unicode=True,
        width=_WIDTH,
    )
