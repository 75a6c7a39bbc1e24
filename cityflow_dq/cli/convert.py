"""`convert`: turn ODCS or a dbt manifest into contracts, or a contract into ODCS."""

import shlex
import sys
from pathlib import Path

from cityflow_dq.authoring.convert import Conversion, from_foreign, to_odcs
from cityflow_dq.cli import output
from cityflow_dq.cli.options import Options
from cityflow_dq.contract import load_contract
from cityflow_dq.errors import UsageError
from cityflow_dq.pipeline.project import PROJECT_FILE, lookup_columns


def convert_and_show(file: str | None, out: Path | None, options: Options, *, is_to_odcs: bool) -> None:
    place = out or Path("printed.yaml")  # what is printed is one file, with paths as seen from here
    if not is_to_odcs:
        if not file:
            raise UsageError("Give the ODCS file or the dbt manifest.json to convert.")
        conversion = from_foreign(Path(file), place, options.name)
    elif file:
        columns = lookup_columns(options.project) if options.project else None
        conversion = to_odcs(load_contract(file, lookup_columns=columns), file, place)
    else:
        dataset = options.dataset()
        conversion = to_odcs(dataset.contract, str(dataset.contract_place), place)
    _write_and_show(conversion, out, options.as_json)


def _write_and_show(conversion: Conversion, out: Path | None, as_json: bool) -> None:
    files, left_out = conversion.files, conversion.left_out
    if out:
        output.write_new(files)
    shown = None if out else "".join(files.values())
    if as_json:
        written = [str(path.absolute()) for path in files] if out else []
        output.print_json({"files": written, "text": shown, "left_out": left_out})
        return
    for line in left_out:
        print(output.printable(f"Left out: {' '.join(line.split())}"), file=sys.stdout if out else sys.stderr)
    last = output.short(list(files)[-1])
    if not out:
        print(shown, end="")
    elif len(files) == 1:
        output.say(f"Wrote {last}.")
    else:
        output.say(
            f"Wrote {len(files) - 1} contracts and their project. Check each `source` in {PROJECT_FILE}, then:"
        )
        output.say(f"  cityflow-dq run --project {shlex.quote(last)}")
