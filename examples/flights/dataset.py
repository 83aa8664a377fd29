"""Read the flights as a dataset, and check wowquery's answers against those of pandas."""

import asyncio
from argparse import ArgumentParser
from collections.abc import AsyncIterator
from dataclasses import dataclass
from datetime import datetime

import pandas as pd

from examples.flights.compare import report
from examples.flights.loading import with_sample
from examples.flights.questions import Check, Questions, read_frame
from examples.flights.tables import FORMS, written
from wowquery import Caller, Dataset, QueryPlane, load_settings


@dataclass(frozen=True)
class Line:
    id: int
    carrier: str
    flight: int
    tailnum: str | None
    origin: str
    dest: str
    time_hour: datetime
    distance: float
    dep_delay: int | None
    arr_delay: int | None


async def checks(form: str, sample: int | None, frame: pd.DataFrame) -> AsyncIterator[Check]:
    async with written(form, sample) as (url, table):
        lines = Dataset("nyc.line", row=Line, table=table, identity="id", tenant="carrier")
        settings = load_settings([], overrides={"wow": {"stores": {"main": {"url": url}}}})
        async with QueryPlane([lines], settings=settings) as plane:
            async for check in Questions(plane.api.trusted().dataset(lines), frame, {}).checks():
                yield check
            united = plane.api.of(Caller(tenant="UA")).dataset(lines)
            yield Check("flights that United sees", await united.count(), int((frame.carrier == "UA").sum()))


async def main(forms: list[str], sample: int | None) -> bool:
    frame, agreed = read_frame(sample), True
    for form in forms:
        print(f"\n{form.partition(':')[0]}")
        agreed &= await report(checks(form, sample, frame))
    return agreed


if __name__ == "__main__":
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("forms", nargs="*", default=FORMS, help=f"{', '.join(FORMS)} or a PostgreSQL URL")
    given = with_sample(parser)
    if any(form not in FORMS and not form.startswith("postgres") for form in given.forms):
        parser.error(f"give any of {', '.join(FORMS)}, or a PostgreSQL URL")
    raise SystemExit(0 if asyncio.run(main(given.forms, given.sample)) else 1)
