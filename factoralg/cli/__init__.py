"""The `factoralg` command."""

from factoralg.cli.commands import main

__all__ = ["main"]
