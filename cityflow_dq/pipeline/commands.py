"""Commands that a person can paste, from any folder."""

import os
import shlex
import shutil
import sys
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from subprocess import list2cmdline

from cityflow_dq.pipeline.dataset import Dataset, remembered
from cityflow_dq.secrets import mask_address
from cityflow_dq.store.home import Home

PROGRAM = "cityflow-dq"


def commands_for(dataset: Dataset) -> Callable[..., str]:
    """Give a function from a command's words to its whole line, with the options that name the dataset.

    An empty word, such as the partition of a whole table, is left out.
    """
    if dataset.project_file and dataset.name:
        return partial(project_command, dataset.project_file, dataset.home.parent, dataset.name)
    options = _options(dataset)
    return lambda *words: _line(*words, *options)


def project_command(file: Path, root: Home, name: str, *words: object) -> str:
    """Give a command's whole line for one dataset of a project."""
    return _line(*words, "--project", file, "--dataset", name, "--home", root)


def _line(*words: object) -> str:
    join = list2cmdline if os.name == "nt" else shlex.join
    return join([str(word) for word in (_program(sys.argv[0]), *words) if word])


@cache
def _program(called_as: str) -> Path | str:
    called = Path(called_as).absolute()
    return called if called.stem == PROGRAM and not shutil.which(PROGRAM) else PROGRAM


def _options(dataset: Dataset) -> list[object]:
    stored = remembered(dataset.home)
    options: list[object] = ["--home", dataset.home]
    if dataset.contract_place not in (None, stored.contract):
        options += ["--contract", dataset.contract_place]
    if isinstance(dataset.source, str) and dataset.source != stored.source:
        options += ["--source", mask_address(dataset.source)]
    return options
