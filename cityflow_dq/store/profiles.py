"""The view `column_profiles`: each column's figures, by day."""

_COLUMN = {
    "name": "VARCHAR",
    "type": "VARCHAR",
    "nulls": "BIGINT",
    "distinct": "BIGINT",
    "quantiles": "DOUBLE[]",
    "tallies": "JSON",
}


PROFILE_FIELDS = {
    "day": "DATE",
    "rows": "BIGINT",
    "sampled": "BIGINT",
    "columns": "STRUCT({})[]".format(", ".join(f'"{name}" {of}' for name, of in _COLUMN.items())),
}


def column_profiles(files: str) -> str:
    """Make the view's SQL from that of the profiles. Of a large day, the figures after `null_share` are a sample's."""

    def share(measure: str) -> str:
        return f"""coalesce((c.tallies->'{measure}'->1->>'all')::BIGINT, 0) / (c.tallies->'{measure}'->>0)::BIGINT"""

    def quantile(place: int) -> str:
        return f"CASE WHEN c.type IN ('integer', 'number') THEN c.quantiles[{place}] END"

    return f"""SELECT day, c.name AS column_name, c.type AS type, "rows", c.nulls AS null_rows,
            c.nulls / "rows" AS null_share, sampled AS sampled_rows, c."distinct" AS distinct_values,
            {share("zeros")} AS zero_share, {share("negatives")} AS negative_share,
            {quantile(1)} AS min, {quantile(2)} AS p05, {quantile(11)} AS median, {quantile(20)} AS p95,
            {quantile(21)} AS max, c.tallies->'value'->1 AS common_values, c.tallies AS tallies
        FROM (SELECT day, "rows", sampled, unnest("columns") AS c FROM {files})"""
