"""The kit's tests of instants, and filters that are relative to the harness's clock.

That clock stands at Wednesday 2025-03-12, 02:00 UTC.
"""

from datetime import UTC, date, datetime, timedelta, timezone
from zoneinfo import ZoneInfo

from wowquery import F
from wowquery.testing.kit.harness import Harness, case
from wowquery.testing.kit.specimens import Specimen, utc, varying
from wowquery.testing.kit.tables import FilterTable

S = F.state
_NEW_YORK = "America/New_York"

INSTANTS = FilterTable(
    varying(
        "at",
        east=datetime(2025, 1, 1, 14, tzinfo=timezone(timedelta(hours=2))),
        naive=datetime(2025, 1, 1, 12),
        later=utc("2025-01-01T12:00:00.000001"),
        west=datetime(2025, 1, 1, 8, tzinfo=timezone(timedelta(hours=-5))),
    ),
    (S.at == utc("2025-01-01T12:00"), "east naive"),
    (S.at == "2025-01-01T17:30:00+05:30", "east naive"),
    (S.at == 1_735_732_800_000, "east naive"),
    (S.at > "2025-01-01T12:00:00", "later west"),
    (F.last_event_time == utc("2025-03-12T02:00"), "east naive later west"),
    (F.first_event_time >= utc("2025-03-12T02:00:00.000001"), ""),
)

_MOMENTS = {
    "december": "2024-12-31T23:59:59.999999",
    "february": "2025-02-28T12:00",
    "sunday": "2025-03-09T23:59:59",
    "monday": "2025-03-10T00:00",
    "yesterday": "2025-03-11T12:00",
    "midnight": "2025-03-12T00:00",
    "noon": "2025-03-12T12:00",
    "tomorrow": "2025-03-13T00:00",
    "soon": "2025-03-17T00:00",
    "april": "2025-04-01T00:00",
    "january": "2026-01-01T00:00",
}
RELATIVE = FilterTable(
    {
        "null": Specimen(),
        **{
            id: Specimen(at=utc(text), day=date.fromisoformat(text[:10]), stamp=int(utc(text).timestamp()))
            for id, text in _MOMENTS.items()
        },
    },
    (S.at.today(), "midnight noon"),
    (S.at.today(_NEW_YORK), "yesterday midnight"),
    (S.day.today(), "midnight noon"),
    (S.day.today(_NEW_YORK), "yesterday"),
    (S.stamp.today(), "midnight noon"),
    (S.at.yesterday(), "yesterday"),
    (S.at.tomorrow(), "tomorrow"),
    (S.at.this_week(), "monday yesterday midnight noon tomorrow"),
    (S.at.last_week(), "sunday"),
    (S.at.last_week(_NEW_YORK), "sunday monday"),
    (S.at.next_week(), "soon"),
    (S.at.this_month(), "sunday monday yesterday midnight noon tomorrow soon"),
    (S.at.last_month(), "february"),
    (S.at.next_month(), "april"),
    (~S.at.this_year(), "null december january"),
    (S.at.last_year(), "december"),
    (S.at.next_year(), "january"),
    (S.at.recent_days(3), "monday yesterday midnight noon"),
    (S.at.earlier_days(3), "december february sunday"),
    (S.at.before_today("12:00"), "december february sunday monday yesterday midnight"),
    (S.at.before_now("-P3D"), "december february"),
    (S.at.after_now(), "noon tomorrow soon april january"),
    (S.at.after_now(timedelta(days=30)), "january"),
)


class TimeCases:
    """The tests that this module adds to `StoreContract`."""

    @case
    async def test_a_named_zone_comes_back_and_json_has_just_its_offset(self, harness: Harness) -> None:
        at = datetime(2025, 3, 25, 9, tzinfo=ZoneInfo("Europe/Paris"))
        snapshots = await harness.seeded({"a": Specimen(at=at), "b": Specimen(at=at.astimezone(UTC))})
        rows = [row async for row in snapshots.stream(F.state.at == at, sort=[F.state.at.asc()])]
        assert [row.state.at.tzinfo for row in rows] == [at.tzinfo, UTC]
        first, second = await snapshots.query({"kind": "list"})
        assert (first["state"]["at"], first.keys()) == ("2025-03-25T09:00:00+01:00", second.keys())

    @case
    async def test_times_compare_as_instants_in_any_zone(self, harness: Harness) -> None:
        for table in (INSTANTS, RELATIVE):
            await table.check(harness)
