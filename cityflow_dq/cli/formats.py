"""Write a command's outcome for a pull request: as Markdown, as JUnit XML or as GitHub's annotations."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal
from xml.etree import ElementTree

from cityflow_dq.cli.output import printable, short

Level = Literal["error", "warning", "notice", "passed", "skipped"]
LEVELS: dict[str, Level] = {"fail": "error", "warn": "warning", "pass": "passed", "not_evaluated": "skipped"}


@dataclass(frozen=True)
class Remark:
    """One thing to say about a check, a change or a day. Only an error fails the command."""

    level: Level
    label: str  # the command's own word for it, such as `fail` or `breaking`
    subject: str
    message: str
    place: tuple[Path, int] | None = None  # the contract's file and line

    @property
    def file(self) -> str:
        return short(self.place[0].resolve()) if self.place else ""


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
        lines += [f"### {_as_text(section.title)}", "", _as_text(section.summary), ""]
        if section.remarks:
            lines += ["| result | of | what |", "|---|---|---|"]
            for each in sorted(
                section.remarks, key=lambda each: (each.level != "error", each.level != "warning")
            ):
                label = f"**{each.label}**" if each.level == "error" else each.label
                lines.append(f"| {label} | {_as_text(each.subject)} | {_as_text(each.message)} |")
            lines.append("")
    return "\n".join(lines)


def _as_text(text: str) -> str:
    """Escape whatever Markdown or HTML could act on. An underscore within a word does nothing."""
    one_line = " ".join(printable(text).split())
    escaped = re.sub(r"[\\`*\[\]|~#$@]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.", r"\\\g<0>", one_line)
    return escaped.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")


def _junit(sections: Sequence[Section]) -> str:
    def add(parent: ElementTree.Element, tag: str, **attributes: object) -> ElementTree.Element:
        return ElementTree.SubElement(parent, tag, {key: _as_xml(each) for key, each in attributes.items()})

    root = ElementTree.Element("testsuites")
    for section in sections:
        remarks = section.remarks or [Remark("passed", "pass", section.title, section.summary)]
        levels = Counter(each.level for each in remarks)
        counts = {
            "tests": len(remarks),
            "failures": levels["error"],
            "errors": 0,
            "skipped": levels["skipped"],
        }
        suite = add(root, "testsuite", name=section.title, **counts)
        for each in remarks:
            place = {"file": each.file, "line": each.place[1]} if each.place else {}
            case = add(suite, "testcase", classname=section.title, name=each.subject, **place)
            if tag := {"error": "failure", "skipped": "skipped"}.get(each.level):
                add(case, tag, message=each.message, type=each.label).text = _as_xml(each.message)
            else:
                add(case, "system-out").text = _as_xml(f"{each.label}: {each.message}")
        add(suite, "system-out").text = _as_xml(section.summary)
    ElementTree.indent(root)
    return str(ElementTree.tostring(root, "us-ascii", xml_declaration=True), "ascii")


def _as_xml(value: object) -> str:
    return re.sub("[\ud800-\udfff\ufffe\uffff]", "\ufffd", printable(value))


def _github(sections: Sequence[Section]) -> str:
    lines = []
    for section in sections:
        for each in (each for each in section.remarks if each.level in ("error", "warning", "notice")):
            place = {"file": each.file, "line": str(each.place[1])} if each.place else {}
            settings = place | {"title": f"{each.label}: {each.subject}"}
            listed = ",".join(f"{key}={_encoded(value, ':,')}" for key, value in settings.items())
            lines.append(f"::{each.level} {listed}::{_encoded(f'{each.subject}: {each.message}')}")
        lines.append(_encoded(f"{section.title}: {section.summary}"))
    return "\n".join(lines)


def _encoded(text: str, also: str = "") -> str:
    """Keep text within its line, where it cannot begin a workflow command of its own."""
    return re.sub(f"[%\n{also}]", lambda found: f"%{ord(found[0]):02X}", printable(text))
