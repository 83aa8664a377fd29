"""A plane that holds the flights, and the arguments that say where and how many."""

from argparse import ArgumentParser, Namespace
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from rich.console import Console
from rich.progress import track

from examples.flights.model import flights
from examples.flights.records import FLIGHTS, commits, lines
from wowquery import F, QueryPlane, load_settings


def arguments(description: str | None) -> Namespace:
    parser = ArgumentParser(description=description)
    parser.add_argument("url", nargs="?", default="sqlite:///flights.db", help="the store (%(default)s)")
    parser.add_argument("--copy", metavar="URL", help="a second store, whose copy answers the queries")
    return with_sample(parser)


def with_sample(parser: ArgumentParser) -> Namespace:
    parser.add_argument("--sample", type=int, metavar="N", help=f"take N of the {FLIGHTS:,} flights")
    given = parser.parse_args()
    if given.sample is not None and not 0 < given.sample <= FLIGHTS:
        parser.error(f"--sample is {given.sample}: give 1 to {FLIGHTS}")
    return given


@asynccontextmanager
async def loaded(url: str, sample: int | None = None, copy: str | None = None) -> AsyncIterator[QueryPlane]:
    wow: dict[str, Any] = {"stores": {"main": {"url": url}}}
    if copy is not None:
        wow["stores"]["copy"] = {"url": copy}
        wow["aggregates"] = {flights.name: {"query": {"snapshot": {"store": "copy"}}}}
        wow["query"] = {"state": {"min-version-wait": "1h"}}
    async with QueryPlane([flights], settings=load_settings([], overrides={"wow": wow})) as plane:
        await load(plane, sample)
        # A strong read waits until a copy has caught up.
        await plane.api.trusted().strong().snapshots(flights).first()
        yield plane


async def load(plane: QueryPlane, sample: int | None = None) -> None:
    """Append the flights, unless an earlier run has."""
    wanted = sample or FLIGHTS
    over = F.state.status.in_(["arrived", "diverted", "cancelled"])
    held = await plane.api.trusted().strong().snapshots(flights).count(over)
    if held > wanted:
        raise SystemExit(
            f"The store holds {held:,} flights already: give another for a sample of {wanted:,}."
        )
    if held < wanted:
        progress = track(lines(sample), "Loading", wanted, console=Console(stderr=True), transient=True)
        await plane.append_all(flights, (commit for line in progress for commit in commits(line)))
