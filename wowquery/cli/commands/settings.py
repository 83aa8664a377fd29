"""`wowquery config` and `wiring`: show the settings and the parts that they switch on. No store is opened."""

from contextlib import suppress
from typing import Annotated

import typer

from wowquery.cli import options
from wowquery.cli.failures import CommandError
from wowquery.cli.output import wants_table, write_json
from wowquery.cli.project import Project, models_of
from wowquery.errors import SettingsError
from wowquery.model.codec.exact import encode_json
from wowquery.plane import QueryPlane
from wowquery.settings import Properties, list_settings


def config(
    context: typer.Context,
    part: Annotated[
        str, typer.Argument(metavar="TEXT", help="Only the keys that hold this.", show_default=False)
    ] = "",
    changed: Annotated[bool, typer.Option("--changed", help="Only the keys that something sets.")] = False,
    format: options.FormatOption = None,
) -> None:
    """Show each setting's value, and the file or variable that it comes from."""
    plane = Project.of(context).make_plane()
    settings = list_settings(plane.settings, _options_types(plane))
    listed = [it for it in settings if part.lower().replace("_", "-") in it.key.lower().replace("_", "-")]
    if not listed:
        raise CommandError(f"no setting has {part!r} in its key")
    if changed:
        listed = [it for it in listed if it.origin != "default"]
    if wants_table(format):
        from wowquery.cli.display.reports import show_settings

        show_settings(listed)
    else:
        write_json(encode_json(listed))


def wiring(context: typer.Context, format: options.FormatOption = None) -> None:
    """Show what the settings wire, what they do not, and why."""
    from wowquery.wiring.report import wiring_of

    plane = Project.of(context).make_plane()
    models_of(plane)
    parts = wiring_of(plane.container)
    if wants_table(format):
        from wowquery.cli.display.reports import show_wiring

        show_wiring(parts)
    else:
        write_json(encode_json(parts))


def _options_types(plane: QueryPlane) -> dict[str, type[Properties]]:
    """The class of each store's own options, by the store's name."""
    types = {}
    for name, store in plane.settings.stores.items():
        # The settings are worth seeing on a machine that lacks a driver. `wiring` reports that.
        with suppress(SettingsError):
            types[name] = plane.container.plugins().store_type(name, store.scheme).options_type
    return types
