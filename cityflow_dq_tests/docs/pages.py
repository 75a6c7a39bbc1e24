"""Read the examples on a page of the manual, and follow them as a reader would."""

import os
import re
import subprocess
import sys
from pathlib import Path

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


def squeezed(text):
    return " ".join(text.split())


def steps(page):
    """Each command of the console blocks, its exit status, and a pattern for each line that it must print."""
    for block in blocks(page, "console"):
        for step in re.split(r"^\$ ", block.replace("\n> ", " "), flags=re.MULTILINE)[1:]:
            first, *lines = step.splitlines()
            command, _, status = first.partition("# exits with ")
            patterns = [".*".join(map(re.escape, squeezed(line).split("..."))) for line in lines]
            yield command, int(status or 0), patterns


def follow(page, folder):
    """Run a page's commands in a real shell, on a screen so wide that no line is folded, and then its Python."""
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    settings = {"cwd": written(page, folder), "env": os.environ | {"PATH": path, "COLUMNS": "200"}}
    for command, status, patterns in steps(page):
        if exported := re.fullmatch(r"export (\w+)=(\S+)", command):
            settings["env"][exported[1]] = exported[2]
        done = subprocess.run(["sh", "-c", command], capture_output=True, text=True, **settings)
        assert done.returncode == status, f"{command}\n{done.stderr}"
        lines = iter(map(squeezed, done.stdout.splitlines()))
        for pattern in patterns:
            assert any(re.fullmatch(pattern, line) for line in lines), f"{command}\n{done.stdout}"
    for code in blocks(page, "python"):
        if code not in files(page).values():
            subprocess.run([sys.executable, "-c", code], check=True, **settings)
