"""The `wowquery` command line, built on Typer.

- `app` registers the commands, which are in `commands/`.
- `project` makes the plane that a command works on, and `options` has the arguments that commands share.
- `output` writes to the standard streams, and `failures` turns an error into a message and an exit status.
- `tabular` lays an answer out in columns and exports it, and `display/` draws tables for a terminal.
- `importing/` does the work of `wowquery import`.
"""

from wowquery.cli.app import main

__all__ = ["main"]
