"""`init`: draft a contract from files, or one for each table of a database."""

import shlex
from collections.abc import Sequence
from pathlib import Path

from cityflow_dq.authoring.draft import draft_contract
from cityflow_dq.authoring.draft_database import draft_database
from cityflow_dq.authoring.writing import contract_files
from cityflow_dq.cli import output
from cityflow_dq.errors import UsageError
from cityflow_dq.secrets import mask
from cityflow_dq.source.catalogue import is_database
from cityflow_dq.wording import counted

_PRINTED = Path("printed.yaml")  # stands for standard output, with paths as seen from the working folder


def draft_and_show(places: Sequence[str], out: Path | None, sheet: str | None, as_json: bool) -> None:
    if not any(map(is_database, places)):
        draft = draft_contract(*places, sheet=int(sheet) if sheet and sheet.isdigit() else sheet)
        files, remarks = {out or _PRINTED: draft.text}, draft.remarks
    elif places[1:]:
        raise UsageError("Give a database's address by itself.")
    else:
        tables, remarks = draft_database(places[0])
        files = contract_files(tables, out or _PRINTED, "?table=NAME")
        remarks += [f"Left out: {line}" for table in tables for line in table.left_out]
        places = [str(tables[0].place)]
    if out:
        output.write_new(files)
    path, text = list(files.items())[-1]  # the project's file, if there is one
    if as_json:
        written = [str(each.absolute()) for each in files] if out else []
        output.print_json({"contract": text, "path": out and written[-1], "files": written, "notes": remarks})
    elif out:
        for remark in remarks:
            output.say(f"Note: {remark}", "yellow")
        if len(files) > 1:
            output.say(
                f"Wrote {counted(len(files) - 1, 'contract')} and a project in {out}. Read them, then try it:"
            )
            command = ["run", "--project", output.short(path)]
        else:
            output.say(f"Wrote {out}. Read it, then try it:")
            command = ["check", *map(mask, places), "--contract", str(out)]
        output.say(f"  cityflow-dq {shlex.join(command)}")
    else:
        print(text, end="")
