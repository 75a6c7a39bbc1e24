"""Copy published partitions to PostgreSQL or to Delta tables."""
