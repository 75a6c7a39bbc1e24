"""`init`: draft a contract."""

import shlex
from pathlib import Path

from cityflow_dq.authoring.draft import draft_contract
from cityflow_dq.cli import output
from cityflow_dq.errors import UsageError


def draft_and_show(file: Path, out: Path | None, as_json: bool) -> None:
    if out and out.is_file() and out.stat().st_size:
        raise UsageError(f"{out} exists already. Remove it, or give another --out.")
    text = draft_contract(file)
    if out:
        out.parent.mkdir(parents=True, exist_ok=True)
        out.write_text(text, encoding="utf-8")
    if as_json:
        output.print_json({"contract": text, "path": out and str(out.absolute())})
    elif out:
        output.say(f"Wrote {out}. Read it, then try it:")
        output.say(f"  cityflow-dq check {shlex.quote(str(file))} --contract {shlex.quote(str(out))}")
    else:
        print(text, end="")
