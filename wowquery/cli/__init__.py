"""The `wowquery` command."""

from wowquery.cli.app import main

__all__ = ["main"]
