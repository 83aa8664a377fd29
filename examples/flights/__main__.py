"""Load the flights and ask a few questions about them."""

import asyncio
from datetime import datetime
from zoneinfo import ZoneInfo

from examples.flights.loading import arguments, loaded
from examples.flights.model import Flight, flights
from wowquery import Caller, F, SnapshotReader

NEW_YORK = ZoneInfo("America/New_York")


async def least_punctual_carriers(everyone: SnapshotReader[Flight]) -> None:
    print("The least punctual carriers")
    for row in await everyone.aggregate(
        F.state.status == "arrived",
        group_by=[F.tenant_id.terms("carrier")],
        metrics=[F.count("flights"), F.state.arrival_delay.avg("delay")],
        sort=[F.delay.desc()],
        limit=5,
    ):
        print("  {carrier}  {delay:5.1f} minutes late on average, over {flights:,} flights".format_map(row))


async def delay_through_the_day(everyone: SnapshotReader[Flight]) -> None:
    print("\nMinutes of delay by the hour at which a flight is due to leave")
    for row in await everyone.aggregate(
        F.state.departure_delay.is_not_null(),
        group_by=[F.state.due.date_part("hour-of-day", "hour", time_zone=NEW_YORK.key)],
        metrics=[F.state.departure_delay.avg("delay")],
    ):
        print(f"  {row['hour']:02}:00  {row['delay']:5.1f}  {'#' * round(row['delay'])}")


async def worst_of_the_summer(carrier: SnapshotReader[Flight]) -> None:
    summer = F.state.due.between(datetime(2013, 6, 1, tzinfo=NEW_YORK), datetime(2013, 9, 1, tzinfo=NEW_YORK))
    page = await carrier.paged(
        (F.state.origin == "JFK") & summer & (F.state.arrival_delay > 60),
        sort=[F.state.arrival_delay.desc()],
        size=3,
    )
    print(f"\n{page.total:,} of JetBlue's summer flights from JFK were over an hour late. The worst:")
    for row in page.items:
        print(f"  {row.aggregate_id} to {row.state.destination}, {row.state.arrival_delay} minutes")
        for commit in await carrier.history(row.aggregate_id):
            print(f"    {commit.time.astimezone(NEW_YORK):%d %b %H:%M}  {commit.state.status}")


async def main(url: str, sample: int | None, copy: str | None = None) -> None:
    async with loaded(url, sample, copy) as plane:
        everyone = plane.api.trusted().snapshots(flights)
        await least_punctual_carriers(everyone)
        await delay_through_the_day(everyone)
        # A carrier is a tenant, so this reader cannot see another's flights, whatever it asks.
        await worst_of_the_summer(plane.api.of(Caller(tenant="B6")).snapshots(flights))


if __name__ == "__main__":
    given = arguments(__doc__)
    asyncio.run(main(given.url, given.sample, given.copy))
