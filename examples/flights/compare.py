"""Load the flights, and check wowquery's answers against those of pandas on the same file."""

import asyncio
from collections.abc import AsyncIterator
from datetime import timedelta

import pandas as pd

from examples.flights.loading import arguments, loaded
from examples.flights.model import flights
from examples.flights.questions import Check, Questions, read_frame
from wowquery import Caller, F, QueryApi

PATHS = {
    "carrier": "tenant_id",
    "flight": "state.number",
    "tailnum": "state.aircraft",
    "origin": "state.origin",
    "dest": "state.destination",
    "time_hour": "state.due",
    "distance": "state.miles",
    "dep_delay": "state.departure_delay",
    "arr_delay": "state.arrival_delay",
}


async def checks(api: QueryApi, frame: pd.DataFrame) -> AsyncIterator[Check]:
    everyone = api.trusted().strong().snapshots(flights)
    async for check in Questions(everyone, frame, PATHS).checks():
        yield check

    fates = pd.Series("arrived", frame.index).mask(frame.arr_delay.isna(), "diverted")
    fates = fates.mask(frame.dep_time.isna(), "cancelled")
    rows = await everyone.aggregate(group_by=[F.state.status.terms()], metrics=[F.count()])
    yield Check(
        "how flights ended", {row["status"]: row["count"] for row in rows}, fates.value_counts().to_dict()
    )

    united = api.of(Caller(tenant="UA")).strong().snapshots(flights)
    yield Check("flights that United sees", await united.count(), int((frame.carrier == "UA").sum()))
    yield await look_back(api, frame)


async def look_back(api: QueryApi, frame: pd.DataFrame) -> Check:
    """The latest arrivals, as they stood a second before they left, as they left, and two days on."""
    answers, expected = [], []
    for line in frame.nlargest(20, "arr_delay").itertuples():
        id = f"{line.time_hour:%Y-%m-%d}-{line.origin}-{line.carrier}{line.flight}"
        left = line.time_hour.tz_convert("UTC").to_pydatetime() + timedelta(
            minutes=line.minute + line.dep_delay
        )
        carrier = api.of(Caller(tenant=line.carrier)).strong().snapshots(flights)
        for later in (timedelta(seconds=-1), timedelta(0), timedelta(days=2)):
            row = await carrier.get(id, at=left + later)
            answers.append(row and (row.state.status, row.state.departure_delay, row.state.arrival_delay))
        expected += [
            ("scheduled", None, None),
            ("departed", line.dep_delay, None),
            ("arrived", line.dep_delay, line.arr_delay),
        ]
    return Check("a look back", answers, expected)


async def report(checks: AsyncIterator[Check]) -> bool:
    """Print each check, and say whether all agree."""
    agreed = True
    async for check in checks:
        print(f"{'same' if check.agrees else 'DIFFERENT':9} {check.question}")
        if not check.agrees:
            print(f"  wowquery: {check.answer}\n  pandas:   {check.expected}")
            agreed = False
    return agreed


async def main(url: str, sample: int | None, copy: str | None = None) -> bool:
    async with loaded(url, sample, copy) as plane:
        return await report(checks(plane.api, read_frame(sample)))


if __name__ == "__main__":
    given = arguments(__doc__)
    raise SystemExit(0 if asyncio.run(main(given.url, given.sample, given.copy)) else 1)
