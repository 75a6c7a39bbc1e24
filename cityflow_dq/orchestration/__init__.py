"""Everything Dagster. Nothing is imported here, so that a run with nothing to do never loads it."""
