"""Draft a contract for each table of a database, from its catalogue and a sample of its rows."""

from cityflow_dq import sql
from cityflow_dq.authoring.draft import HEADING, add_proposals, load_sample
from cityflow_dq.authoring.partitioning import propose_partitioning
from cityflow_dq.authoring.tables import Table, dataset_name, link
from cityflow_dq.contract import Column
from cityflow_dq.contract.columns import Layout
from cityflow_dq.errors import SourceError
from cityflow_dq.source.catalogue import Catalogue, CatalogueTable, ForeignKey
from cityflow_dq.source.rows import Part


def draft_database(address: str) -> tuple[list[Table], list[str]]:
    """Return a draft for each table and view at the address, and remarks for the user."""
    catalogue = Catalogue(address)
    tables: dict[str, Table] = {}  # by address
    for found in catalogue.tables:
        is_ambiguous = sum(other.name == found.name for other in catalogue.tables) > 1
        name = f"{found.schema}_{found.name}" if is_ambiguous else found.name
        tables[found.address] = _declared(found, dataset_name(name, [each.name for each in tables.values()]))
    remarks = []
    for found in catalogue.tables:
        table = tables[found.address]
        for key in found.foreign_keys:
            _add_foreign_key(table, key, tables)
        faults = _add_rules_from_rows(table, catalogue, found)
        table.heading += faults
        remarks += [f"{table.name}: {fault}" for fault in faults]
    if "${PGPASSWORD}" in catalogue.tables[0].address and "${PGPASSWORD}" not in address:
        remarks.append("The password was not written. Put it in the environment variable PGPASSWORD.")
    return list(tables.values()), remarks + link({table.name: table for table in tables.values()})


def _declared(found: CatalogueTable, name: str) -> Table:
    """Start a draft with the types and keys that the database declares."""
    table = Table(name, place=found.address)
    for column, about in found.columns.items():
        # A database tells " a" from "a", and empty text from null.
        trim = False if about.type in ("text", "text_list") else None
        table.add_column(column, type=about.type, nullable=None if about.nullable else False, trim=trim)
    keys = [("primary_key", found.primary_key), *(("unique", key) for key in found.unique_keys)]
    for kind, key in keys:
        if columns := [table.declared_name(column) for column in key]:
            title = "is_unique" if kind == "unique" else "is_the_key"
            table.add_check("_".join([*columns, title]), {"kind": kind, "columns": columns})
    return table


def _add_foreign_key(table: Table, key: ForeignKey, tables: dict[str, Table]) -> None:
    """Add the check. A table that is not being drafted becomes a lookup of its address."""
    columns = [table.declared_name(each) for each in key.columns]
    references = [table.declared_name(each) for each in key.references]
    if key.address in tables:
        other = tables[key.address].name
    else:
        other = dataset_name(key.table, [each.name for each in tables.values()])
        lookup = table.keys.setdefault("lookups", {}).setdefault(other, {"place": key.address, "columns": {}})
        for ours, theirs in zip(columns, references, strict=True):
            lookup["columns"][theirs] = {
                k: v for k, v in table.columns[ours].items() if k in ("type", "trim")
            }
    table.add_check("_".join([*columns, "in", other]), table.foreign_key(columns, other, references), [other])


def _add_rules_from_rows(table: Table, catalogue: Catalogue, found: CatalogueTable) -> list[str]:
    """Add what a sample shows, and return what could not be read."""
    columns = {name: Column.model_validate(keys) for name, keys in table.columns.items()}
    with sql.scratch_connection() as (con, scratch):
        file = Part("the sample", scratch / "sample.parquet")
        try:
            is_whole = catalogue.write_sample(con, found, file.path)
        except SourceError as error:
            return [f"Only the catalogue was used. {error}"]
        sample, faults = load_sample(
            con, [file], Layout(columns, reserved=sql.BOOKKEEPING, may_be_empty=True), scratch
        )
        origin = "the table" if is_whole else "a larger table"
        table.heading = HEADING.format(rows=sample.rows, origin=origin).splitlines()
        add_proposals(table, sample, propose_partitioning(sample, []), is_whole=is_whole)
    return faults
