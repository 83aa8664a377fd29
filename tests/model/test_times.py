from datetime import UTC, datetime
from decimal import Decimal

import pytest

from wowquery import InvalidCommit
from wowquery.model.codec.times import commit_time

MORNING = datetime(2025, 1, 6, 10, tzinfo=UTC)


@pytest.mark.parametrize(
    ("given", "time"),
    [
        *((it, MORNING) for it in (1736157600000, 1736157600000.0, Decimal("1.7361576E12"), MORNING)),
        *((it, MORNING) for it in ("1736157600000", "1736157600000.0", "2025-01-06T11:00+01:00")),
        ("1736101200000", datetime(2025, 1, 5, 18, 20, tzinfo=UTC)),
        ("20250106", datetime(2025, 1, 6)),
        (0, datetime(1970, 1, 1, tzinfo=UTC)),
        (-631152000000, datetime(1950, 1, 1, tzinfo=UTC)),
        ("1970-01-21T02:15:57Z", datetime(1970, 1, 21, 2, 15, 57, tzinfo=UTC)),
    ],
)
def test_a_commits_time_is_read(given, time):
    assert commit_time(given) == time


@pytest.mark.parametrize(
    "given",
    [
        *(1736157600, 1736157600.25, "1736157600", -631152000, 1736157600 * 10**6, 1736157600 * 10**9),
        *(20250106, 202501061000, 20250106100000, "20250106100000", 45663, 2025),
        *(True, [], "", "01/02/2025", float("nan"), float("inf"), Decimal("1E+999999999"), 10**5000),
    ],
    ids=lambda it: type(it).__name__,
)
def test_what_is_not_evidently_milliseconds_is_refused(given):
    with pytest.raises(InvalidCommit, match=r"time: .*give ISO 8601"):
        commit_time(given)
