"""Deciding quarantined rows: export them, read the file back, and store what it decides."""
