"""The steps behind `source.read`: open a file as a table, match its header, and convert its values."""
