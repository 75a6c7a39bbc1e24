"""Checks as SQL over DuckDB: judge, repair, split, summarise and reconcile a day."""
