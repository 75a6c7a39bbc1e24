"""`lint`: validate a contract."""

from pathlib import Path

from cityflow_dq.authoring.lint import lint
from cityflow_dq.cli import output
from cityflow_dq.defaults import DEFAULT_HOME
from cityflow_dq.pipeline.dataset import remembered_contract
from cityflow_dq.store.home import Home


def lint_and_show(contract: str | None, home: Path | None, earlier: str | None, as_json: bool) -> int:
    opened = Home.at(home or DEFAULT_HOME)
    # A home that was not asked for has no say in a contract that was.
    compared = opened if opened.exists and (home or not contract) else None
    contract = contract or remembered_contract(opened)
    found = lint(contract, home=compared, earlier=earlier)
    if as_json:
        output.print_json(found.model_dump(mode="json"))
    else:
        for label, style, lines in (("Error", "red", found.errors), ("Warning", "yellow", found.warnings)):
            for line in lines:
                output.say(f"{label}: {line}", style)
        if not found.errors:
            output.say(f"{contract} is valid, with {output.counted(found.checks, 'check')}.")
    return 2 if found.errors else 0
