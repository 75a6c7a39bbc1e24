"""Write a command's outcome for a pull request: as Markdown, as JUnit XML or as GitHub's annotations."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal
from xml.etree import ElementTree

from cityflow_dq.cli.output import printable, short_path

Level = Literal["error", "warning", "notice", "passed", "skipped"]
LEVELS: dict[str, Level] = {"fail": "error", "warn": "warning", "pass": "passed", "not_evaluated": "skipped"}
_WORST_FIRST = {"error": 0, "warning": 1}


@dataclass(frozen=True)
class Remark:
    """One thing to say about a check, a change or a partition. Only an error fails the command."""

    level: Level
    label: str  # the command's own word for it, such as `fail` or `breaking`
    subject: str
    message: str
    place: tuple[Path, int] | None = None  # the contract's file and line

    @property
    def location(self) -> dict[str, str]:
        return {"file": short_path(self.place[0].resolve()), "line": str(self.place[1])} if self.place else {}


@dataclass(frozen=True)
class Section:
    """All that is said about one contract."""

    title: str
    summary: str
    remarks: Sequence[Remark]


def print_sections(sections: Sequence[Section], format_: str) -> None:
    print({"markdown": _markdown, "junit": _junit, "github": _github}[format_](sections))


def _markdown(sections: Sequence[Section]) -> str:
    lines = []
    for section in sections:
        lines += [f"### {_escape_markdown(section.title)}", "", _escape_markdown(section.summary), ""]
        if section.remarks:
            lines += ["| result | of | what |", "|---|---|---|"]
            for each in sorted(section.remarks, key=lambda each: _WORST_FIRST.get(each.level, 2)):
                label = f"**{each.label}**" if each.level == "error" else each.label
                lines.append(
                    f"| {label} | {_escape_markdown(each.subject)} | {_escape_markdown(each.message)} |"
                )
            lines.append("")
    return "\n".join(lines)


def _escape_markdown(text: str) -> str:
    """Escape whatever Markdown or HTML could act on. An underscore within a word does nothing."""
    one_line = " ".join(printable(text).split())
    escaped = re.sub(r"[\\`*\[\]|~#$@]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.", r"\\\g<0>", one_line)
    return escaped.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")


def _junit(sections: Sequence[Section]) -> str:
    def add(parent: ElementTree.Element, tag: str, **attributes: object) -> ElementTree.Element:
        return ElementTree.SubElement(
            parent, tag, {key: _valid_in_xml(each) for key, each in attributes.items()}
        )

    root = ElementTree.Element("testsuites")
    for section in sections:
        remarks = section.remarks or [Remark("passed", "pass", section.title, section.summary)]
        levels = Counter(each.level for each in remarks)
        counts = {"failures": levels["error"], "errors": 0, "skipped": levels["skipped"]}
        suite = add(root, "testsuite", name=section.title, tests=len(remarks), **counts)
        for each in remarks:
            case = add(suite, "testcase", classname=section.title, name=each.subject, **each.location)
            if tag := {"error": "failure", "skipped": "skipped"}.get(each.level):
                add(case, tag, message=each.message, type=each.label).text = _valid_in_xml(each.message)
            else:
                add(case, "system-out").text = _valid_in_xml(f"{each.label}: {each.message}")
        add(suite, "system-out").text = _valid_in_xml(section.summary)
    ElementTree.indent(root)
    return str(ElementTree.tostring(root, "us-ascii", xml_declaration=True), "ascii")


def _valid_in_xml(value: object) -> str:
    return re.sub("[\ud800-\udfff\ufffe\uffff]", "\ufffd", printable(value))


def _github(sections: Sequence[Section]) -> str:
    lines = []
    for section in sections:
        for each in (each for each in section.remarks if each.level in ("error", "warning", "notice")):
            settings = each.location | {"title": f"{each.label}: {each.subject}"}
            listed = ",".join(f"{key}={_escape_github(value, ':,')}" for key, value in settings.items())
            lines.append(f"::{each.level} {listed}::{_escape_github(f'{each.subject}: {each.message}')}")
        lines.append(_escape_github(f"{section.title}: {section.summary}"))
    return "\n".join(lines)


def _escape_github(text: str, also: str = "") -> str:
    """Percent-encode line breaks, and `also` these characters, so that text cannot start a workflow command."""
    return re.sub(f"[%\n{also}]", lambda found: f"%{ord(found[0]):02X}", printable(text))
