"""Checks as SQL over DuckDB: judge, repair, split, summarise and reconcile a day."""

# Raise it when the same inputs would give other outputs or results: every stored day then turns stale.
CODE_VERSION = "1"
