"""`init`: draft a contract."""

import shlex
from collections.abc import Sequence
from pathlib import Path

from cityflow_dq.authoring.draft import draft_contract
from cityflow_dq.cli import output
from cityflow_dq.errors import UsageError


def draft_and_show(files: Sequence[Path], out: Path | None, as_json: bool) -> None:
    if out and out.is_file() and out.stat().st_size:
        raise UsageError(f"{out} exists already. Remove it, or give another --out.")
    draft = draft_contract(*files)
    if out:
        out.parent.mkdir(parents=True, exist_ok=True)
        out.write_text(draft.text, encoding="utf-8")
    if as_json:
        output.print_json(
            {"contract": draft.text, "path": out and str(out.absolute()), "notes": draft.remarks}
        )
    elif out:
        for remark in draft.remarks:
            output.say(f"Note: {remark}", "yellow")
        output.say(f"Wrote {out}. Read it, then try it:")
        output.say(f"  cityflow-dq {shlex.join(['check', *map(str, files), '--contract', str(out)])}")
    else:
        print(draft.text, end="")
