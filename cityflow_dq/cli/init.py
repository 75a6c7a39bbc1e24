"""`init`: draft a contract."""

import shlex
from collections.abc import Sequence
from pathlib import Path

from cityflow_dq.authoring.draft import draft_contract
from cityflow_dq.cli import output


def draft_and_show(files: Sequence[Path], out: Path | None, as_json: bool) -> None:
    draft = draft_contract(*files)
    if out:
        output.write_new({out: draft.text})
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
