from datetime import UTC, datetime

import pytest

from examples.flights import __main__ as tour
from examples.flights import dataset
from examples.flights.compare import checks, report
from examples.flights.loading import loaded
from examples.flights.questions import read_frame
from examples.flights.records import lines, story
from examples.flights.tables import FORMS

SAMPLE = 3000


@pytest.fixture(scope="module")
def frame():
    return read_frame(SAMPLE)


@pytest.fixture(
    params=[
        "memory",
        "sqlite",
        *(pytest.param(each, marks=pytest.mark.server) for each in ("postgres", "mongo")),
    ]
)
def url(request, tmp_path):
    if request.param in ("postgres", "mongo"):
        return request.getfixturevalue(f"{request.param}_url")
    return "memory://" if request.param == "memory" else f"sqlite:///{tmp_path}/flights.db"


async def test_answers_equal_those_of_pandas(url, frame):
    async with loaded(url, SAMPLE) as plane:
        made = [check async for check in checks(plane.api, frame)]
    assert [check for check in made if not check.agrees] == []
    assert all(check.expected for check in made)


@pytest.mark.parametrize("form", [*FORMS, pytest.param("postgresql", marks=pytest.mark.server)])
async def test_answers_of_the_dataset_equal_those_of_pandas(form, frame, request):
    form = form if form in FORMS else request.getfixturevalue("postgres_url")
    made = [check async for check in dataset.checks(form, SAMPLE, frame)]
    assert [check for check in made if not check.agrees] == []
    assert {"delays per carrier", "delays per month", "delays per hour"} < {check.question for check in made}


async def test_the_comparison_notices_one_changed_delay(capsys):
    frame = read_frame(200)
    frame.loc[frame.arr_delay.idxmax(), "arr_delay"] += 1
    async with loaded("memory://", 200) as plane:
        assert not await report(checks(plane.api, frame))
    assert "DIFFERENT delays per month" in capsys.readouterr().out


def test_arrivals_are_placed_in_the_destinations_zone():
    # It left Newark at 5:17 and reached Houston at 8:30, an hour behind.
    _, (left, _), (arrived, _) = story(next(lines()))
    assert (left, arrived) == (
        datetime(2013, 1, 1, 10, 17, tzinfo=UTC),
        datetime(2013, 1, 1, 14, 30, tzinfo=UTC),
    )


async def test_the_tour_runs_again_on_its_store_but_not_with_fewer_flights(tmp_path, capsys):
    url = f"sqlite:///{tmp_path}/flights.db"
    await tour.main(url, 1000)
    first = capsys.readouterr().out
    await tour.main(url, 1000)
    assert capsys.readouterr().out == first
    assert "departed" in first
    with pytest.raises(SystemExit, match="holds 1,000 flights"):
        await tour.main(url, 10)
