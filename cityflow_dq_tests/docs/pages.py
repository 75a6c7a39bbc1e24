"""The blocks of a page of the manual."""

import re

from cityflow_dq_tests.conftest import ROOT


def read(name):
    return (ROOT / name).read_text(encoding="utf-8")


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page, re.DOTALL | re.MULTILINE)


def files(page):
    """A block is a file when the sentence before it ends with the file's name."""
    return dict(re.findall(r"`([\w.-]+)`:\n\n```\w+\n(.*?)^```", page, re.DOTALL | re.MULTILINE))


def written(page, folder):
    for name, text in files(page).items():
        (folder / name).write_text(text, encoding="utf-8")
    return folder
