"""A shop's own Dagster project, with CityFlow DQ guarding its orders."""

from pathlib import Path

import dagster as dg
import pandas as pd

from cityflow_dq import build_definitions

HERE = Path(__file__).parent


@dg.asset(ins={"daily_sales": dg.AssetIn(key_prefix="shop")})
def revenue_to_date(daily_sales: pd.DataFrame) -> dg.MaterializeResult:
    """The shop's own asset. It only ever sees days that passed."""
    return dg.MaterializeResult(metadata={"revenue": float(daily_sales["revenue"].sum())})


defs = dg.Definitions.merge(
    build_definitions(
        HERE / "orders.yaml", home=HERE / "cityflow_home", source=HERE / "drops", key_prefix="shop"
    ),
    dg.Definitions(assets=[revenue_to_date]),
)
