"""The home on disk: its files, atomic commits, history and views."""
