"""The flights example's queries, answered from a copy in a search server."""

from examples.flights.compare import checks
from examples.flights.loading import loaded
from examples.flights.questions import read_frame


async def test_the_answers_of_a_copy_equal_those_of_pandas(copy, proxy, monkeypatch):
    monkeypatch.setenv("WOW_STORES__COPY__PREFIX", copy.prefix)
    async with loaded(copy.log_url, 400, proxy.url) as plane:
        made = [check async for check in checks(plane.api, read_frame(400))]
    assert [check for check in made if not check.agrees] == []
    assert sum("_search" in target for target in proxy.targets) >= len(made)
