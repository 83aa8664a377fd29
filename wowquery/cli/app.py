"""The entry point of the command line: registers the commands, and the options that they all take."""

import asyncio
import gc
import inspect
import logging
from collections.abc import Callable
from contextvars import copy_context
from functools import wraps
from pathlib import Path
from typing import Annotated, Any, cast

import typer
from typer.core import TyperGroup

from wowquery.cli.commands import (
    catalog,
    check,
    copy,
    demo,
    followers,
    handlers,
    import_file,
    migrate,
    query,
    serve,
    settings,
    state,
    subscriptions,
)
from wowquery.cli.failures import reporting_failures
from wowquery.cli.output import write
from wowquery.cli.project import Project

COMMANDS: dict[str, Callable[..., Any]] = {
    "demo": demo.demo,
    "serve": serve.serve,
    "query": query.query,
    "explain": query.explain,
    "state": state.state,
    "ask": handlers.ask,
    "start": handlers.start,
    "signal": handlers.signal,
    "import": import_file.import_,
    "config": settings.config,
    "wiring": settings.wiring,
    "status": followers.status,
    "follow": followers.follow,
    "check": check.check,
    "rebuild": followers.rebuild,
    "migrate": migrate.migrate,
    "copy": copy.copy,
}
"""A command is a function, `async` or not, whose parameters Typer reads."""
CATALOG_COMMANDS: dict[str, Callable[..., Any]] = {
    "list": catalog.list_,
    "show": catalog.show,
    "run": catalog.run,
}
SUBSCRIPTION_COMMANDS: dict[str, Callable[..., Any]] = {
    "list": subscriptions.list_,
    "retry": subscriptions.retry,
    "rewind": subscriptions.rewind,
    "remove": subscriptions.remove,
}


def main() -> None:
    """Run the command that the process's arguments name, and exit with its status."""
    # At Python's default threshold, garbage collection takes a third of the time of `wowquery import`.
    gc.set_threshold(100_000)
    app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)
    app.callback()(_global_options)
    for name, command in COMMANDS.items():
        app.command(name)(_runnable(command))
    catalog_app = typer.Typer(no_args_is_help=True, help="List, show and run stored queries.")
    for name, command in CATALOG_COMMANDS.items():
        catalog_app.command(name)(_runnable(command))
    app.add_typer(catalog_app, name="catalog")
    subscriptions_app = typer.Typer(help="List, retry, rewind and remove subscriptions.")
    subscriptions_app.callback(invoke_without_command=True)(_runnable(subscriptions.list_by_default))
    for name, command in SUBSCRIPTION_COMMANDS.items():
        subscriptions_app.command(name)(_runnable(command))
    app.add_typer(subscriptions_app, name="subscriptions")
    group = cast(TyperGroup, typer.main.get_command(app))
    # --settings and --profile are taken after a command's name as well as before it.
    subgroups = [each for each in group.commands.values() if isinstance(each, TyperGroup)]
    for each in [command for it in (group, *subgroups) for command in it.commands.values()]:
        each.params += [option for option in group.params if option.name != "version"]
    # A command's own message says what failed. Those that keep running call `output.show_logs`.
    logging.getLogger("wowquery").addHandler(logging.NullHandler())
    group.main(prog_name="wowquery")


def _runnable(command: Callable[..., Any]) -> Callable[..., None]:
    """Wrap a command so that Typer can call it even if it is async, and so that its failure is reported."""

    @wraps(command)
    def run(**arguments: Any) -> None:
        with reporting_failures():
            outcome = copy_context().run(command, **arguments)
            if inspect.iscoroutine(outcome):
                asyncio.run(outcome)

    return run


def _add_files(context: typer.Context, files: list[Path] | None) -> None:
    Project.of(context).files += files or ()


def _add_profiles(context: typer.Context, names: list[str] | None) -> None:
    Project.of(context).profiles += names or ()


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        write(f"wowquery {version('wowquery')}\n".encode())
        raise typer.Exit


def _global_options(
    settings: Annotated[
        list[Path] | None,
        typer.Option(
            metavar="FILE",
            help="Read this instead of settings.toml.",
            callback=_add_files,
            expose_value=False,
        ),
    ] = None,
    profile: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME", help="Read settings.NAME.toml too.", callback=_add_profiles, expose_value=False
        ),
    ] = None,
    version: Annotated[
        bool,
        typer.Option(
            "--version", help="Show the version.", callback=_print_version, is_eager=True, expose_value=False
        ),
    ] = False,
) -> None:
    """Query, fill and look after an event-sourced application's data."""
