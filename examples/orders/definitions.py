"""A shop's own Dagster project, with CityFlow DQ guarding its orders."""

from pathlib import Path

import dagster as dg
import duckdb

from cityflow_dq import build_definitions

HERE = Path(__file__).parent
HOME = HERE / "cityflow_home"


@dg.asset(deps=[dg.AssetKey(["shop", "daily_sales"])])
def revenue_to_date() -> dg.MaterializeResult:
    """The shop's own asset. It only ever sees days that passed."""
    with duckdb.connect(HOME / "warehouse.duckdb", read_only=True) as con:
        [(revenue,)] = con.sql("SELECT sum(revenue) FROM daily_sales").fetchall()
    return dg.MaterializeResult(metadata={"revenue": float(revenue or 0)})


defs = dg.Definitions.merge(
    build_definitions(HERE / "orders.yaml", home=HOME, source=HERE / "drops", key_prefix="shop"),
    dg.Definitions(assets=[revenue_to_date]),
)
