"""Deciding quarantined rows."""

from typer import Typer

commands = Typer()
