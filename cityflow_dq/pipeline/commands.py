"""Commands that a person can paste, from any folder."""

import os
import shlex
import shutil
import sys
from collections.abc import Callable
from pathlib import Path
from subprocess import list2cmdline

from cityflow_dq.pipeline.dataset import Dataset, remembered
from cityflow_dq.secrets import mask_address

PROGRAM = "cityflow-dq"


def commands_for(dataset: Dataset) -> Callable[..., str]:
    """Give a function from a command's words to its whole line, with the options that name the dataset.

    An empty word, such as the partition of a whole table, is left out.
    """
    called = Path(sys.argv[0]).absolute()
    program = called if called.stem == PROGRAM and not shutil.which(PROGRAM) else PROGRAM
    options, join = _options(dataset), list2cmdline if os.name == "nt" else shlex.join
    return lambda *words: join([str(word) for word in (program, *words, *options) if word])


def _options(dataset: Dataset) -> list[object]:
    if dataset.project_file:
        return [
            "--project",
            dataset.project_file,
            "--dataset",
            dataset.name,
            "--home",
            dataset.home.parent,
        ]
    stored = remembered(dataset.home)
    options: list[object] = ["--home", dataset.home]
    if dataset.contract_place not in (None, stored.contract):
        options += ["--contract", dataset.contract_place]
    if isinstance(dataset.source, str) and dataset.source != stored.source:
        options += ["--source", mask_address(dataset.source)]
    return options
