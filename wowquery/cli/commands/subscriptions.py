"""`wowquery subscriptions`: lists, retries, rewinds and removes them. It needs no handler, and runs none."""

from typing import Annotated

import typer

from wowquery.cli import options
from wowquery.cli.failures import CommandError
from wowquery.cli.output import OutputFormat, print_message, wants_table, write_json
from wowquery.cli.project import Project, aggregates_named, require_database
from wowquery.model.codec.exact import encode_json
from wowquery.plane import QueryPlane
from wowquery.repository.subscription_status import SubscriptionStatus
from wowquery.subscriptions.declaration import RewindTarget

Name = Annotated[str, typer.Argument(metavar="NAME", help="The subscription's name.")]


async def list_by_default(context: typer.Context, format: options.FormatOption = None) -> None:
    """List the subscriptions, unless a subcommand is named."""
    if context.invoked_subcommand is None:
        await list_(context, format)


async def list_(context: typer.Context, format: options.FormatOption = None) -> None:
    """Show each subscription's positions, lag, error and parked aggregates."""
    async with _make_plane(context) as plane:
        statuses = await plane.subscriptions()
    _show(context, list(statuses.values()), format)


async def retry(context: typer.Context, name: Name, format: options.FormatOption = None) -> None:
    """Have the failing commit tried at once, and each parked aggregate once more."""
    async with _make_plane(context) as plane:
        await plane.retry_subscription(name)
        statuses = await plane.subscriptions()
    print_message(f"The process that delivers {name} will try again.")
    _show(context, [statuses[name]], format)


async def rewind(
    context: typer.Context,
    name: Name,
    to: Annotated[
        list[str] | None,
        typer.Option(
            metavar="PLACE", help="beginning (the default), now, or MODEL=POSITION, once for each model."
        ),
    ] = None,
    format: options.FormatOption = None,
) -> None:
    """Deliver again from an earlier place, or skip to a later one."""
    target = _rewind_target(to or ["beginning"])
    async with _make_plane(context) as plane:
        await plane.rewind_subscription(name, target)
        statuses = await plane.subscriptions()
    _show(context, [statuses[name]], format)


async def remove(context: typer.Context, name: Name) -> None:
    """Delete the checkpoint of a subscription that no code declares any more."""
    async with _make_plane(context) as plane:
        await plane.remove_subscription(name)
    print_message(f"Removed {name}.")


def _make_plane(context: typer.Context) -> QueryPlane:
    plane = Project.of(context).make_plane(follow=False)
    require_database(plane, aggregates_named(plane, None))
    return plane


def _rewind_target(places: list[str]) -> RewindTarget:
    if places in (["beginning"], ["now"]):
        return "now" if places == ["now"] else "beginning"
    positions = {}
    for place in places:
        model, _, position = place.partition("=")
        if not (position.isdecimal() and len(position) < 20):
            raise CommandError(
                f"--to is {place!r}: give beginning or now by itself, or a model with a position, such as "
                "shop.order=120"
            )
        positions[model] = int(position)
    return positions


def _show(context: typer.Context, statuses: list[SubscriptionStatus], format: OutputFormat | None) -> None:
    before_subcommand = context.parent.params.get("format") if context.parent else None
    if wants_table(format or before_subcommand):
        from wowquery.cli.display.reports import show_subscriptions

        show_subscriptions(statuses)
    else:
        write_json(encode_json(statuses))
