"""Unique values: how they are declared and compared, and that batches hold them as single appends do."""

import asyncio
import random
from dataclasses import dataclass, make_dataclass
from datetime import UTC, datetime, timedelta, timezone
from decimal import Decimal
from typing import Annotated, Literal

import pytest

from tests.accounts import plane_on
from wowquery import (
    DELETED,
    NOBODY,
    AggregateType,
    Commit,
    Dataset,
    ModelError,
    NotCaughtUp,
    NotUnique,
    Projection,
    Sensitive,
    Unique,
)
from wowquery.testing import memory_plane


@dataclass
class Address:
    street: str


@dataclass
class Person:
    kind: Literal["person"]
    code: Annotated[str, Unique()]


@dataclass
class Firm:
    kind: Literal["firm"]
    code: str


def model_with(value, other=str | None, **keywords):
    state = make_dataclass("State", [("value", value), ("other", other, None)])
    event = make_dataclass("Set", [("value", value), ("other", other, None), ("deletes", bool, False)])

    def evolve(before, event):
        return DELETED if event.deletes else state(event.value, event.other)

    return AggregateType("club.member", state=state, events=[event], evolve=evolve, **keywords), event


async def clashes(plane, model, id, event, **keywords):
    try:
        await plane.append(model, id, [event], **keywords)
    except NotUnique:
        return True
    return False


NOON = datetime(2025, 1, 1, 12, tzinfo=UTC)


@pytest.mark.parametrize(
    ("annotation", "first", "same", "different"),
    [
        (Annotated[str, Unique()], "a", "a", "A"),
        (Annotated[str, Unique()], "", "", " "),
        (Annotated[str, Unique(ignore_case=True)], "Émile", "e\u0301MILE", "Emile"),
        (Annotated[Decimal, Unique()], Decimal("1.5"), Decimal("1.50"), Decimal("1.5" + "0" * 30 + "1")),
        (Annotated[Decimal, Unique()], Decimal("1E6000"), Decimal("10E5999"), Decimal("1E5999")),
        (Annotated[float, Unique()], 0.0, -0.0, 5e-324),
        (
            Annotated[datetime, Unique()],
            NOON,
            NOON.astimezone(timezone(timedelta(hours=2))),
            NOON.replace(hour=14),
        ),
        (Annotated[int | str, Unique()], 1, 1, "1"),
        (list[Annotated[str, Unique()]], ["a", "a", "b"], ["c", "b"], ["c"]),
        (Annotated[set[int], Unique()], {1, 2}, {2}, set()),
        (dict[str, Annotated[str, Unique()]], {"home": "a"}, {"work": "a"}, {"a": "b"}),
        (list[Person], [Person("person", "a")], [Person("person", "a")], [Person("person", "b")]),
    ],
)
async def test_values_clash_if_they_are_equal(annotation, first, same, different):
    model, event = model_with(annotation)
    async with memory_plane([model]) as plane:
        found = [await clashes(plane, model, n, event(it)) for n, it in enumerate([first, same, different])]
        assert found == [False, True, False]
        assert not await clashes(plane, model, 0, event(first, "changed"))


async def test_several_paths_clash_only_together_and_none_of_them_null():
    model, event = model_with(str, unique=[["state.value", "state.other"], ["space_id", "state.value"]])
    async with memory_plane([model]) as plane:
        pairs = [("a", "bc"), ("ab", "c"), ("a", None), ("a", None), ("a", "bc")]
        assert [await clashes(plane, model, n, event(*it)) for n, it in enumerate(pairs)] == [False] * 4 + [
            True
        ]
        moves = [(2, "s"), (3, "s"), (2, NOBODY), (3, "s")]
        found = [await clashes(plane, model, id, event("a"), space=space) for id, space in moves]
        assert found == [False, True, False, False]


async def test_the_error_names_the_field_and_neither_the_value_nor_its_holder():
    model, event = model_with(Annotated[str, Unique(), Sensitive()])
    async with memory_plane([model]) as plane:
        await plane.append(model, "holder", [event("secret")])
        with pytest.raises(NotUnique) as clash:
            await plane.append(model, "b", [event("secret")])
    assert str(clash.value) == "another club.member has the same state.value: choose another value"
    assert [(each.path, each.code) for each in clash.value.violations] == [("state.value", "not-unique")]


@pytest.mark.parametrize(
    ("declare", "message"),
    [
        (lambda: model_with(Annotated[Address, Unique()]), "is for a scalar or a list of scalars"),
        (lambda: model_with(Annotated[bytes, Unique()]), "is for a scalar or a list of scalars"),
        (lambda: model_with(Annotated[int, Unique(ignore_case=True)]), "is for text, not for int"),
        (lambda: model_with(dict[Annotated[str, Unique()], int]), "cannot be on a dict's keys"),
        (lambda: model_with(tuple[Annotated[str, Unique()], str]), "is a tuple of fixed length"),
        (lambda: model_with(tuple[str, int], unique=[["state.value"]]), "is a tuple of fixed length"),
        (lambda: model_with(Person | Firm), r"the same Unique\(\) in each class"),
        (lambda: model_with(str, unique=["state.value"]), "must be a list of lists"),
        (lambda: model_with(str, unique=[["value"]]), r"did you mean state\.value"),
        (lambda: model_with(str, unique=[["version"]]), "neither a scalar of the state"),
        (lambda: model_with(list[str], list[str], unique=[["state.value", "state.other"]]), "takes one"),
        (lambda: Unique(ignore_case="yes"), "write True or False"),
        (lambda: Dataset("a.b", row=Person, table="t", shared=True), "not for a dataset"),
        (lambda: AggregateType("a.b", state=Firm, events=[Person], evolve=max), "does nothing on an event"),
        (
            lambda: Projection("a.b", state=Person, sources=[model_with(str)[0]], key=max, evolve=max),
            "takes no appends",
        ),
    ],
)
def test_a_constraint_that_cannot_be_held_is_refused(declare, message):
    with pytest.raises(ModelError, match=message):
        declare()


@pytest.mark.parametrize("seed", range(3))
async def test_appends_that_share_writes_get_the_outcomes_that_they_would_one_by_one(tmp_path, seed):
    model, event = model_with(Annotated[int | None, Unique()], Annotated[int | None, Unique()])
    chance, held = random.Random(seed), {}

    def expected(commits):
        after = held | {it.id: it.events[0] for it in commits}
        for field in ("value", "other"):
            values = [getattr(it, field) for it in after.values() if not it.deletes]
            if len(values) - values.count(None) != len({*values} - {None}):
                return NotUnique
        held.update(after)
        return list

    def commit():
        values = (chance.choice([None, *range(6)]) for _ in range(2))
        id = chance.randrange(6)
        return Commit(id, [event(*values, deletes=id in held and chance.random() < 0.1)])

    async with plane_on(tmp_path, model) as plane, plane_on(tmp_path, model) as other:
        for _ in range(25):
            groups = [[commit() for _ in range(chance.randint(1, 3))] for _ in range(chance.randint(1, 6))]
            calls = [chance.choice([plane, other]).append_together] * len(groups)
            tries = (call([(model, it) for it in group]) for call, group in zip(calls, groups, strict=True))
            outcomes = await asyncio.gather(*tries, return_exceptions=True)
            assert list(map(type, outcomes)) == list(map(expected, groups))
        assert await plane.verify(model) == []


async def test_append_all_stops_at_the_first_value_that_is_held_at_that_moment():
    model, event = model_with(Annotated[int, Unique()])
    commits = [Commit(n, [event(n)]) for n in range(2100)]
    async with memory_plane([model]) as plane:
        reuse = [Commit(5, [event(-5)]), Commit("x", [event(5)])]
        too_early = [Commit("y", [event(1500)]), Commit(1500, [event(-1)])]
        with pytest.raises(NotUnique) as clash:
            await plane.append_all(model, [*commits, *reuse, *too_early])
        assert clash.value.stored == 2102


async def test_a_value_that_code_without_the_constraint_gave_twice_blocks_neither_holder(tmp_path):
    (lax, lax_event), (strict, event) = model_with(str), model_with(Annotated[str, Unique()])
    async with plane_on(tmp_path, lax) as old, plane_on(tmp_path, strict) as new:
        await old.append_all(lax, [Commit(id, [lax_event("x")]) for id in "ab"])
        steps = [("a", "x", "kept"), ("a", "y", None), ("c", "x", None), ("b", "z", None), ("c", "x", None)]
        found = [await clashes(new, strict, id, event(*values)) for id, *values in steps]
        assert found == [False, False, True, False, False]


async def test_stored_values_are_checked_again_after_code_without_the_constraint_has_started(tmp_path):
    (lax, event), (strict, _) = model_with(str), model_with(Annotated[str, Unique()])
    async with plane_on(tmp_path, strict):
        pass
    async with plane_on(tmp_path, lax) as plane:
        await plane.append_all(
            lax, [Commit(n, [event(f"secret{n // 2}")], tenant=n // 25) for n in range(60)]
        )
    with pytest.raises(ModelError) as refusal:
        await plane_on(tmp_path, strict).open()
    lines = str(refusal.value).splitlines()
    assert lines[1] == "- '0' and '1' in tenant '0' have the same state.value"
    assert (len(lines), lines[-1]) == (22, "- and 9 more values are held twice")
    assert "secret" not in str(refusal.value)


async def test_no_value_is_taken_while_an_aggregate_that_may_hold_it_is_set_aside(tmp_path):
    @dataclass
    class Recoded:
        code: str

    def version(*events):
        return AggregateType(
            "a.b", state=Person, events=events, evolve=lambda _, it: Person("person", it.code)
        )

    before, after = version(Firm), version(Firm, Recoded)
    async with plane_on(tmp_path, before) as old, plane_on(tmp_path, after) as new:
        await old.append(before, "kept", [Firm("firm", "y")], tenant="t")
        await new.append(after, "a", [Recoded("x")], tenant="t")
        with pytest.raises(NotCaughtUp, match="cannot be checked for uniqueness"):
            await old.append(before, "b", [Firm("firm", "x")], tenant="t")
        await old.append(before, "kept", [Firm("firm", "y")], tenant="t")
        await old.append(before, "b", [Firm("firm", "x")], tenant="other")
