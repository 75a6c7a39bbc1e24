"""Find, download and read source files, and conform them to a contract."""
