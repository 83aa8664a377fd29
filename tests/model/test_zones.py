from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from typing import Annotated
from zoneinfo import ZoneInfo

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.model.models import COMMIT, KINDS, define, model_of, record_of
from wowquery import AggregateType, FormerNames, InvalidCommit, Sensitive, event
from wowquery.testing import memory_plane

PARIS, BERLIN = ZoneInfo("Europe/Paris"), ZoneInfo("Europe/Berlin")
BEFORE_SUMMER = datetime(2025, 3, 25, 9, tzinfo=PARIS)


def spelt(value):
    return value.isoformat(), getattr(value.tzinfo, "key", None)


@dataclass
class Meeting:
    next_at: datetime


@dataclass
class Held:
    at: datetime


@dataclass
class Skipped: ...


def a_week_on(meeting, event):
    return Meeting((meeting.next_at if isinstance(event, Skipped) else event.at) + timedelta(days=7))


async def test_evolve_counts_days_in_the_zone_that_was_given_live_and_in_every_replay():
    meetings = AggregateType("cal.meeting", state=Meeting, events=[Held, Skipped], evolve=a_week_on)
    expected = ("2025-04-01T09:00:00+02:00", "Europe/Paris")
    async with memory_plane([meetings]) as plane:
        await plane.append(meetings, 1, [Held(BEFORE_SUMMER - timedelta(days=7))])
        await plane.append(meetings, 1, [Skipped()])
        reader = plane.api.trusted()
        for _ in ("live", "rebuilt"):
            assert spelt((await plane.load(meetings, 1)).state.next_at) == expected
            first, last = await reader.snapshots(meetings).history(1)
            assert (first.events[0].body.at.tzinfo, spelt(last.state.next_at)) == (PARIS, expected)
            assert (await reader.events(meetings).first()).events[0].body.at.tzinfo is PARIS
            for records in (reader.snapshots(meetings), reader.events(meetings)):
                assert "Paris" not in str(await records.query({"kind": "list"}))
            await plane.rebuild(meetings)


ZONES = [
    None,
    UTC,
    timezone(timedelta(hours=1)),
    PARIS,
    BERLIN,
    ZoneInfo("Europe/London"),
    ZoneInfo("Africa/Monrovia"),
]
# With an hour that Paris skips and one that it repeats.
CLOCK_CHANGES = [
    datetime(2025, 3, 30, 2, 30),
    datetime(2025, 10, 26, 2, 30),
    datetime(2025, 10, 26, 2, 30, fold=1),
]
times = st.builds(
    lambda time, zone: time.replace(tzinfo=zone),
    st.sampled_from(CLOCK_CHANGES) | st.datetimes(datetime(1880, 1, 1), datetime(2100, 1, 1)),
    st.sampled_from(ZONES),
)


@pytest.mark.parametrize("kind", KINDS)
@given(
    one=times,
    many=st.lists(times, max_size=3),
    by_name=st.dictionaries(st.text("0[(", max_size=2), times, max_size=2),
)
def test_each_datetime_keeps_its_own_zone_and_instant(kind, one, many, by_name):
    def described(it):
        values = [it.one, *it.many, *it.by_name.values()]
        return [(it.replace(tzinfo=None) - (it.utcoffset() or timedelta()), spelt(it)[1]) for it in values]

    cls, model = _HOLDERS[kind]
    state = cls(one=one, many=many, by_name=by_name, text=BEFORE_SUMMER.isoformat() + "[Europe/Paris]")
    record = record_of(model, state)
    encoded = model.event_codec.encode([state])
    for back in (
        model.snapshots.unmasked(record).state,
        model.event_codec.decode(encoded.stored or encoded.json).events[0],
        model.events.rows([model.events.record(COMMIT, encoded)[0]], False)[0].events[0].body,
    ):
        assert (described(back), back.text) == (described(state), state.text)


def _holder(kind):
    cls = define(kind, one=datetime | int, many=list[datetime], by_name=dict[str, datetime], text=str)
    return cls, model_of(cls, [cls])


_HOLDERS = {kind: _holder(kind) for kind in KINDS}


def test_a_masked_datetime_does_not_tell_its_zone():
    cls = define("dataclass", seen=Annotated[list[datetime] | None, Sensitive()], due=datetime)
    model = model_of(cls)
    record = record_of(model, cls([BEFORE_SUMMER], BEFORE_SUMMER.astimezone(BERLIN)))
    [row] = model.snapshots.rows([record], False)
    assert (row.state.seen, row.state.due.tzinfo) == (None, BERLIN)
    assert b"Europe" not in model.snapshots.json(record, False)


@dataclass
class Lease:
    start: Annotated[datetime, msgspec.Meta(tz=True)]
    end: datetime = field(init=False)

    def __post_init__(self):
        self.end = self.start + timedelta(days=7)


def test_a_class_computes_its_fields_in_the_zone():
    assert (
        model_of(Lease).state_codec.encode(Lease(BEFORE_SUMMER)).copy.end.isoformat()
        == "2025-04-01T09:00:00+02:00"
    )


def moved(body, revision):
    assert datetime.fromisoformat(body["at"]) == BEFORE_SUMMER
    return {"start": body["at"]}


@pytest.mark.parametrize(
    "renamed",
    [
        define("dataclass", "Held", start=Annotated[datetime, FormerNames("at")]),
        event(revision=2, upcast=moved)(define("dataclass", "Held", start=datetime)),
    ],
)
def test_a_zone_follows_a_field_that_is_renamed(renamed):
    stored = model_of(Meeting, [Held]).event_codec.encode([Held(BEFORE_SUMMER)]).stored
    assert model_of(Meeting, [renamed]).event_codec.decode(stored).events[0].start.tzinfo is PARIS


def test_an_upcast_gets_plain_json_and_may_keep_a_datetime_as_text():
    as_text = event(revision=2, upcast=lambda body, _: body | {"whole": msgspec.json.encode(body).decode()})
    changed = as_text(define("dataclass", "Held", at=str, whole=str))
    stored = model_of(Meeting, [Held]).event_codec.encode([Held(BEFORE_SUMMER)]).stored
    [read] = model_of(Meeting, [changed]).event_codec.decode(stored).events
    assert (read.at, read.whole) == ("2025-03-25T09:00:00+01:00", '{"at":"2025-03-25T09:00:00+01:00"}')


class Nameless(tzinfo):
    def utcoffset(self, time):
        return timedelta(hours=2 if 4 <= time.month <= 10 else 1)


def test_a_changing_zone_that_has_no_name_is_refused():
    with pytest.raises(InvalidCommit, match=r"Held\.at: .* use ZoneInfo"):
        model_of(Meeting, [Held]).event_codec.encode([Held(BEFORE_SUMMER.replace(tzinfo=Nameless()))])
