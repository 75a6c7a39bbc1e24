"""Copy published days to PostgreSQL or to Delta tables."""
