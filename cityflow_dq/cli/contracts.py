"""`init` and `convert`: make contracts from data or from other formats, and print or write them."""

import shlex
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from cityflow_dq.authoring.convert import from_foreign, to_odcs
from cityflow_dq.authoring.draft import draft_contract
from cityflow_dq.authoring.draft_database import draft_database
from cityflow_dq.authoring.writing import contract_files
from cityflow_dq.cli import output
from cityflow_dq.cli.options import Options
from cityflow_dq.contract import load_contract
from cityflow_dq.errors import UsageError
from cityflow_dq.pipeline.project import PROJECT_FILE, lookup_columns
from cityflow_dq.secrets import expand, mask
from cityflow_dq.source.place import open_database
from cityflow_dq.wording import counted

# Without --out, a contract is printed as if it were this file, so its paths start from the working folder.
_PRINTED = Path("printed.yaml")


def draft_and_show(options: Options, places: Sequence[str], out: Path | None, sheet: str | None) -> None:
    if not any(open_database(expand(place)) for place in places):
        draft = draft_contract(*places, sheet=int(sheet) if sheet and sheet.isdigit() else sheet)
        files, remarks = {out or _PRINTED: draft.text}, draft.remarks
    elif len(places) > 1:
        raise UsageError("Give a database's address by itself.")
    else:
        tables, remarks = draft_database(places[0])
        files = contract_files(tables, out or _PRINTED, "?table=NAME")
        remarks += [f"Left out: {line}" for table in tables for line in table.left_out]
        places = [str(tables[0].place)]
    written = _write_new(files) if out else []
    path, text = list(files.items())[-1]  # the project's file, if there is one
    if options.as_json:
        output.print_json({"contract": text, "path": out and written[-1], "files": written, "notes": remarks})
        return
    if not out:
        print(text, end="")
        return
    for remark in remarks:
        output.say(f"Note: {remark}", "yellow")
    if len(files) > 1:
        what = f"{counted(len(files) - 1, 'contract')} and a project in {out}. Read them"
        command = ["run", "--project", output.short_path(path)]
    else:
        what = f"{out}. Read it"
        command = ["check", *map(mask, places), "--contract", str(out)]
    output.say(f"Wrote {what}, then try it:\n  cityflow-dq {shlex.join(command)}")


def convert_and_show(options: Options, file: str | None, out: Path | None, *, is_to_odcs: bool) -> None:
    target = out or _PRINTED
    if is_to_odcs and file:
        columns = lookup_columns(options.project) if options.project else None
        files, left_out = to_odcs(load_contract(file, lookup_columns=columns), file, target)
    elif is_to_odcs:
        files, left_out = to_odcs(options.dataset.contract, str(options.dataset.contract_place), target)
    elif file:
        files, left_out = from_foreign(Path(file), target, options.dataset_name)
    else:
        raise UsageError("Give the ODCS file or the dbt manifest.json to convert.")
    written = _write_new(files) if out else []
    path, text = list(files.items())[-1]  # the project's file, if there is one
    if options.as_json:
        output.print_json({"files": written, "text": None if out else text, "left_out": left_out})
        return
    for line in left_out:
        print(output.printable(f"Left out: {' '.join(line.split())}"), file=sys.stdout if out else sys.stderr)
    if not out:
        print(text, end="")
    elif len(files) == 1:
        output.say(f"Wrote {output.short_path(path)}.")
    else:
        contracts = counted(len(files) - 1, "contract")
        output.say(f"Wrote {contracts} and their project. Check each `source` in {PROJECT_FILE}, then:")
        output.say(f"  cityflow-dq run --project {shlex.quote(output.short_path(path))}")


def _write_new(files: Mapping[Path, str]) -> list[str]:
    """Write the files and return their full paths. Refuse to replace any file that is not empty."""
    for path in files:
        if path.is_file() and path.stat().st_size:
            raise UsageError(f"{output.short_path(path)} exists already. Remove it, or give another --out.")
    for path, text in files.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, encoding="utf-8")
    return [str(path.absolute()) for path in files]
