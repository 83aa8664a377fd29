"""What a start accepts and refuses, and the line that a refusal gives."""

import asyncio
import sqlite3
import time
from contextlib import closing
from dataclasses import dataclass, field, make_dataclass
from datetime import date, timedelta
from decimal import Decimal
from enum import Enum
from itertools import count
from typing import Annotated, Generic, Literal, TypeVar
from uuid import uuid4

import pytest
from pydantic import create_model

from wowquery import AggregateType, Epoch, FormerNames, ModelError, event, signal, until, workflow
from wowquery.repository.compatibility_scan import CompatibilityScan

T = TypeVar("T")


@dataclass
class Seen:
    events: list[str]


def model_of(*events, name="shop.cart", **keywords):
    def evolve(state, event):
        return Seen([*(state.events if state else []), repr(event)])

    return AggregateType(name, state=Seen, events=events, evolve=evolve, **keywords)


def placed(*fields, name="Placed", bases=(), **history):
    return event(**history)(make_dataclass(name, fields, bases=bases, kw_only=True))


def written(url):
    with closing(sqlite3.connect(url.removeprefix("sqlite:///"))) as database:
        [(table,)] = database.execute(
            "SELECT name FROM sqlite_master WHERE type = 'table' AND name LIKE '%commits%'"
        )
        return [events.decode() for (events,) in database.execute(f"SELECT events FROM {table}")]


def forget_descriptions(url):
    """Leaves the store as a migration from format 1 does."""
    with closing(sqlite3.connect(url.removeprefix("sqlite:///"))) as database, database:
        assert database.execute("DELETE FROM wow_descriptions").rowcount == 1


async def stored(start, given, *others):
    plane = await start(model := model_of(type(given), *others))
    await plane.append(model, 1, [given])
    await plane.close()


async def seen(start, *events, **keywords):
    plane = await start(model := model_of(*events, **keywords))
    return (await plane.load(model, 1)).state.events


def tomorrow():
    return date.today() + timedelta(days=1)


def payment(name, *fields):
    return make_dataclass(name, [*fields, ("kind", Literal[name], name)])


Card, Cash = payment("Card", ("amount", int)), payment("Cash", ("value", int))
Colour = Enum("Colour", {"RED": 1, "BLUE": 2})
Where = make_dataclass("Where", [("zip", int, 0)])
UPCAST = r"@event\(revision=2, upcast=\.\.\.\)"


@pytest.mark.parametrize(
    ("before", "value", "after", "line"),
    [
        (int, 1, placed(("to", int, 0)), r'to: Annotated\[..., FormerNames\("it"\)].*dropped=\["it"]'),
        (int, 1, placed(("to", int)), r'FormerNames\("it"\)'),
        (int, 1, placed(("at", Where, field(default_factory=Where))), r"stored with `it`"),
        (
            Where,
            Where(5),
            placed(("it", make_dataclass("Where", [("code", int, 0)]))),
            r'`it.zip`.*FormerNames\("zip"\)',
        ),
        (int, 1, placed(("it", int), name="Made"), r'former_names=\["Placed"].*ignore_events=\["Placed"]'),
        (int, 1, placed(("it", str)), rf"(?s)written as int, and read as str.*{UPCAST}.*id '1', version 1"),
        (Colour, Colour.BLUE, placed(("it", Enum("Colour", {"RED": 1}))), "may be written as 2"),
        (
            Colour,
            Colour.RED,
            placed(("it", Enum("Colour", {"RED": 2, "BLUE": 1}))),
            f"1 for RED.*as BLUE.*{UPCAST}",
        ),
        (Annotated[int, Epoch("seconds")], 1, placed(("it", Annotated[int, Epoch("milliseconds")])), UPCAST),
        (Card | Cash, Cash(1), placed(("it", Card | payment("Cash", ("amount", int, 0)))), "`it.value`"),
        (int, 1, placed(("to", int, 0), revision=2, upcast=lambda body, _: body), "stored with `it`"),
        (
            int,
            1,
            placed(("it", int), ("net", Annotated[int, FormerNames("it")], 0)),
            f"has its name.*{UPCAST}",
        ),
        (bytes, b"a", placed(("it", str)), UPCAST),
        *(
            (int, 1, placed(("it", int), ("new", type, field(default_factory=make))), "differs each time")
            for type, make in [
                (str, lambda: uuid4().hex),
                (date, date.today),
                (int, count().__next__),
                (int, lambda: int(time.time())),
                (date, lambda: tomorrow()),
            ]
        ),
        (
            int,
            1,
            placed(("it", str), revision=2, upcast=lambda *_: {"it": uuid4().hex}),
            "differently each time",
        ),
        (
            int,
            1,
            placed(("it", int), revision=2, upcast=lambda *_: Where()),
            "Where is not one of the events",
        ),
        (int, 1, placed(("it", int), revision=2, upcast=lambda *_: None), "returned a NoneType"),
    ],
)
async def test_code_that_would_misread_the_log_is_refused_each_time(
    start, two_minutes_later, before, value, after, line
):
    old = placed(("it", before))
    await stored(start, old(it=value))
    for _ in range(2):
        with pytest.raises(ModelError, match=line):
            await start(model_of(after))
    assert await seen(start, old) == [repr(old(it=value))]


async def test_what_was_declared_and_never_stored_may_change_freely(start, two_minutes_later):
    await stored(
        start,
        placed(("it", Colour))(it=Colour.RED),
        placed(("a", int, 0), name="Unused"),
        placed(name="Gone"),
    )
    fewer = placed(("it", Enum("Colour", {"RED": 1})))
    assert len(await seen(start, fewer, placed(("b", int, 0), name="Unused"))) == 1


async def test_a_rename_is_refused_while_running_code_could_write_the_old_field(start, monkeypatch):
    kept, old, new = placed(name="Kept"), placed(("a", int, 0)), placed(("b", int, 0))
    await start(model_of(kept, old))
    with pytest.raises(ModelError, match="none is stored yet"):
        await start(model_of(kept, new))
    monkeypatch.setattr("wowquery.repository.binding.RUNNING_WITHIN", 0)
    await stored(start, new(b=5), kept)
    with pytest.raises(ModelError, match="stored with `b`"):
        await start(model_of(kept, old))


async def test_a_rename_in_two_deploys_is_refused_too(start):
    await stored(start, placed(("a", int))(a=1))
    assert await seen(start, placed(("a", int), ("b", int, 0))) == ["Placed(a=1, b=0)"]
    with pytest.raises(ModelError, match="stored with `a`"):
        await start(model_of(placed(("b", int, 0))))
    assert await seen(start, placed(("b", int, 0), dropped=["a"])) == ["Placed(b=0)"]


async def test_the_classes_of_a_union_are_told_apart_by_their_tag_alone(start):
    def paid(*fields):
        return placed(("by", payment("Card", ("a", Colour), ("sum", int, 0)) | payment("Cash", *fields)))

    await start(model_of(paid(("b", Colour))))
    plane = await start(model := model_of(paid(("b", Enum("Colour", {"RED": 1})))))
    assert (await plane.status())[model.name].error is None


async def test_a_constant_that_a_factory_makes_is_a_default_like_any_other(start):
    await stored(start, placed()())
    when = Enum("When", ["TODAY"])
    later = placed(("on", list[when], field(default_factory=lambda: [when.TODAY])))
    assert await seen(start, later) == ["Placed(on=[<When.TODAY: 1>])"]


async def test_an_upcast_cannot_be_lost_or_outdated_unnoticed(start, two_minutes_later):
    await stored(
        start, placed(("a", int), ("colour", Colour), ("note", str))(a=1, colour=Colour.RED, note="")
    )
    history = {"revision": 2, "upcast": lambda body, _: body | {"a": body["a"] * 100}}
    twice = event(dropped=["note"])(placed(("a", int), ("colour", Colour), ("tip", int, 0), **history))
    assert await seen(start, twice) == ["Placed(a=100, colour=<Colour.RED: 1>, tip=0)"]
    with pytest.raises(ModelError, match="has lost its upcast"):
        await start(model_of(placed(("a", int), ("colour", Colour), revision=2)))
    with pytest.raises(ModelError, match="1 for RED"):
        await start(model_of(placed(("a", int), ("colour", Enum("Colour", ["GREEN", "RED"])), **history)))
    with pytest.raises(ModelError, match="two revisions"):
        event(revision=3)(twice)


async def test_code_that_was_rolled_back_to_can_be_mended(start):
    await stored(start, placed(("a", int))(a=1))
    await stored(start, placed(name="Newer")(), placed(("a", int)))

    def mended(limit):
        return make_dataclass(
            "Placed", [("a", int)], namespace={"__post_init__": lambda it: 1 // (it.a - limit)}
        )

    assert (await (await start(model_of(mended(9)))).status())["shop.cart"].set_aside_total == 1
    with pytest.raises(ModelError, match="ZeroDivisionError"):
        await start(model_of(mended(1)))


async def test_an_optional_field_that_was_never_given_is_no_rename(start):
    await stored(start, create_model("Placed", a=(int, ...), note=(str | None, None))(a=1))
    assert await seen(start, create_model("Placed", note=(str | None, None))) == ["Placed(note=None)"]


async def test_a_rename_behind_an_upcast_is_noticed(start, two_minutes_later):
    history = {"revision": 2, "upcast": lambda body, _: body | {"total": Decimal(body["cents"]) / 100}}
    history["dropped"] = ["cents"]
    await stored(start, placed(("cents", int))(cents=150))
    assert await seen(start, placed(("total", Decimal), ("tip", int, 0), **history)) == [
        "Placed(total=Decimal('1.5'), tip=0)"
    ]
    with pytest.raises(ModelError, match=r"stored with `total`, .* without `sum`"):
        await start(model_of(placed(("sum", Decimal, Decimal(0)), ("tip", int, 0), **history)))


async def test_a_log_with_no_description_is_judged_by_its_events(start, sqlite_url):
    await stored(start, placed(("a", int))(a=1))
    forget_descriptions(sqlite_url)
    with pytest.raises(ModelError, match="stored with `a`"):
        await start(model_of(placed(("b", int, 0))))
    assert await seen(start, placed(("b", int, 0), dropped=["a"])) == ["Placed(b=0)"]


async def test_the_log_keeps_its_names_through_any_number_of_renames(start, sqlite_url):
    await stored(start, placed(("a", int))(a=1))
    await stored(
        start, placed(("b", Annotated[int, FormerNames("a")]), name="Made", former_names=["Placed"])(b=2)
    )
    last = placed(("c", Annotated[int, FormerNames("b", "a")]), name="Done", former_names=["Made", "Placed"])
    plane = await start(model := model_of(last, name="shop.basket", former_names=["shop.cart"]))
    await plane.append(model, 1, [last(c=3)])
    assert written(sqlite_url) == [
        f'[{{"name":"shop.cart.Placed","revision":1,"body":{{"a":{n}}}}}]' for n in (1, 2, 3)
    ]
    assert await seen(start, last, name="shop.basket") == ["Done(c=1)", "Done(c=2)", "Done(c=3)"]


async def test_a_name_that_the_log_keeps_cannot_be_given_to_something_else(start):
    await stored(start, placed(("a", int))(a=1))
    renamed = placed(("b", Annotated[int, FormerNames("a")], 0), name="Made", former_names=["Placed"])
    await stored(start, renamed(b=2))
    with pytest.raises(ModelError, match=r'keep FormerNames\("a"\)'):
        await start(model_of(placed(("a", int, 0), ("b", int, 0), name="Made", former_names=["Placed"])))
    with pytest.raises(ModelError, match=r'keep @event\(former_names=\["Placed"]\) on it'):
        await start(model_of(placed(("b", int, 0), name="Made"), placed(("a", int))))


async def test_a_model_that_once_started_without_its_former_name_finds_its_log(start):
    await stored(start, (cls := placed(("a", int)))(a=1))
    await (await start(model_of(cls, name="shop.basket"))).close()
    assert await seen(start, cls, name="shop.basket", former_names=["shop.cart"]) == ["Placed(a=1)"]
    with pytest.raises(ModelError, match="would share the log"):
        await start(model_of(cls, name="shop.basket"), model_of(cls))


async def test_two_logs_are_not_taken_for_one(start):
    await stored(start, (cls := placed(("a", int)))(a=1))
    await (await start(basket := model_of(cls, name="shop.basket"))).append(basket, 1, [cls(a=2)])
    renamed = model_of(cls, name="shop.basket", former_names=["shop.cart"])
    with pytest.raises(ModelError, match="each hold commits"):
        await start(renamed)
    with pytest.raises(ModelError, match="is a former name"):
        await start(renamed, model_of(cls))


async def test_the_log_is_read_only_by_code_that_reads_events_in_a_new_way(start, monkeypatch):
    reads, read = [], CompatibilityScan.read
    monkeypatch.setattr(CompatibilityScan, "read", lambda *given: reads.append(1) or read(*given))
    await stored(start, placed(("a", int))(a=1))
    await start(model_of(placed(("a", int)), revision=2))
    assert not reads
    await asyncio.gather(*(start(model_of(placed(("a", int), (name, int, 0)))) for name in "bb"))
    reads.clear()
    await start(model_of(placed(("a", int), ("b", int, 0))))
    assert not reads


def doubled(body, revision):
    return {"a": body["a"] * 2}


async def test_a_base_s_upcast_holds_for_its_subclasses(start, sqlite_url):
    await stored(start, placed(("a", int))(a=1))
    inheriting = make_dataclass(
        "Placed", [], bases=(placed(("a", int), name="Base", revision=2, upcast=doubled),)
    )
    assert await seen(start, inheriting) == ["Placed(a=2)"]
    forget_descriptions(sqlite_url)
    with pytest.raises(ModelError, match="may have been stored in the new form"):
        await start(model_of(inheriting))


def test_a_subclass_cannot_pass_over_its_base_s_change_unsaid():
    bases = (placed(("a", int), name="Base", revision=3, upcast=doubled),)
    with pytest.raises(ModelError, match="raise its revision"):
        model_of(placed(bases=bases, revision=2, upcast=doubled))
    with pytest.raises(ModelError, match="overrides=True"):
        model_of(placed(bases=bases, revision=4, upcast=lambda body, _: body))
    own = model_of(placed(bases=bases, revision=4, upcast=lambda body, _: body, overrides=True))
    assert own.event_codec.events(b'[{"name":"Placed","revision":1,"body":{"a":1}}]')[0].a == 1


def test_two_classes_never_share_a_stored_name():
    @dataclass
    class Changed(Generic[T]):
        to: T

    base = placed(name="Base", former_names=["Old"])
    first, second = (make_dataclass(name, [], bases=(base,)) for name in "AB")
    for events in ([Changed[int], Changed[str]], [placed(), placed()], [first, second]):
        with pytest.raises(ModelError, match="two event classes"):
            model_of(*events)
    assert model_of(base, first, second).event_codec.from_json("Old", b"{}") == base()
    with pytest.raises(ModelError, match="both reads and ignores"):
        model_of(base, ignore_events=["Old"])


def approval(needed, **keywords):
    @workflow("desk.approval", **keywords)
    class Approval:
        votes = 0

        async def run(self) -> None:
            await until(lambda: self.votes >= needed)

        if not keywords:

            @signal
            def vote(self) -> None:
                self.votes += 1

    return Approval


async def test_a_workflow_s_runs_are_replayed_by_changed_code(start):
    plane = await start(first := approval(2))
    await plane.start(first, 1)
    await plane.signal(first, 1, "vote")
    for changed, status in [(approval(1), "completed"), (approval(1, ignore_events=["vote"]), "running")]:
        assert (await (await start(changed)).load(changed, 1)).state.status == status


async def test_a_signal_changes_as_an_event_does(start):
    @workflow("desk.poll")
    class Before:
        async def run(self) -> None:
            await until(lambda: False)

        @signal
        def vote(self, weight: str) -> None: ...

    @workflow("desk.poll")
    class After:
        total = 0

        async def run(self) -> None:
            await until(lambda: self.total == 3)

        @signal
        @event(former_names=["vote"], revision=2, upcast=lambda body, _: {"votes": int(body["weight"])})
        def cast(self, votes: int) -> None:
            self.total += votes

    await (plane := await start(Before)).start(Before, 1)
    await plane.signal(Before, 1, "vote", {"weight": "3"})
    assert (await (await start(After)).load(After, 1)).state.status == "completed"
