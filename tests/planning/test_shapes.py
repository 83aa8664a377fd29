"""Unions, recursion and nested collections, with marks at any depth."""

from dataclasses import dataclass, field
from random import Random
from typing import Annotated

import pytest

from tests.gateway.shop import ids, refused
from wowquery import AggregateType, F, InvalidQuery, MalformedQuery, Sensitive
from wowquery.testing import memory_plane


@dataclass
class Part:
    name: str
    code: Annotated[str, Sensitive()] = "hidden"
    spare: "Part | None" = None
    parts: "list[Part]" = field(default_factory=list)


@dataclass
class Machine:
    part: Part | None = None
    size: int | str | list[int] | None = None
    grid: list[list[int]] = field(default_factory=list)
    by_name: dict[str, Part] = field(default_factory=dict)
    groups: dict[str, list[str]] = field(default_factory=dict)
    secrets: list[Annotated[Part, Sensitive()]] = field(default_factory=list)


@dataclass
class Built:
    machine: Machine


machines = AggregateType(
    "works.machine", state=Machine, events=[Built], evolve=lambda _, event: event.machine
)
GEAR = Part("gear", spare=Part("cog", spare=Part("pin")), parts=[Part("axle", parts=[Part("nut")])])
STATES = {
    "full": Machine(GEAR, [1, 5], [[1], [2, 3]], {"a": GEAR}, {"g": ["x"]}, [GEAR]),
    "bare": Machine(size="5"),
}


@pytest.fixture
async def reader():
    async with memory_plane([machines]) as plane:
        for id, state in STATES.items():
            await plane.append(machines, id, [Built(state)])
        yield plane.api.trusted().snapshots(machines)


@pytest.mark.parametrize(
    "condition",
    [
        F.state.part.spare.spare.name == "pin",
        F.state.part.parts.element_match(F.parts.element_match(F.name == "nut")),
        F.state.size == 5,
        F.state.size.contains_all([1, 5]),
        F["state.size.1"] > 4,
        F["state.grid.1"] == 3,
        F.state.grid.element_match(F["1"] == 3),
        F.state.by_name.a.spare.name.starts_with("co"),
        F.state.groups.g == "x",
    ],
)
async def test_a_path_goes_through_any_shape(reader, condition):
    assert (ids(await reader.list(condition)), ids(await reader.list(~condition))) == (["full"], ["bare"])


@pytest.mark.parametrize(
    "condition",
    [
        F.state.part.spare.spare.code == "x",
        F.state.part.parts.element_match(F.spare.code.exists()),
        F.state.by_name.a.code.is_null(),
        F.state.secrets.is_empty(),
        F.state.secrets.element_match(F.name == "gear"),
    ],
)
async def test_a_mark_protects_at_any_depth(reader, condition):
    with refused("protected-comparison"):
        await reader.list(condition)


async def test_the_descriptor_of_a_recursive_type_ends(reader):
    paths = [each["path"] for each in (await reader.describe())["fields"]]
    assert {"state.part.spare", "state.by_name.*.name", "state.groups.*"} <= set(paths)


async def test_a_random_query_is_answered_or_refused_and_shows_no_marked_value(reader):
    random = Random(3)
    names = ["name", "code", "spare", "parts", "0", "1", "a", "g"]
    operands = [1, 2.5, "5", "gear", True, None, 10**30]
    outcomes = set()

    def path():
        return ".".join(
            ["state", random.choice(list(vars(Machine()))), *random.choices(names, k=random.randrange(3))]
        )

    def filter(depth):
        field, value = random.choice([path(), path(), random.choice(names)]), random.choice(operands)
        return random.choice(
            [
                {"op": random.choice(["eq", "ne", "lt", "contains"]), "field": field, "value": value},
                {"op": random.choice(["in", "not-in", "contains-all"]), "field": field, "values": [value, 1]},
                {
                    "op": random.choice(["exists", "is-null", "is-empty", "is-empty-string", "today"]),
                    "field": field,
                },
                *([{"op": "element-match", "field": field, "predicate": filter(depth - 1)}] if depth else []),
            ]
        )

    for _ in range(2000):
        member = random.choice(
            [{"filter": filter(1)}, {"sort": [{"field": path()}]}, {"projection": {"include": [path()]}}]
        )
        try:
            answer = await reader.query({"kind": "cursor", "size": 1, **member})
        except (InvalidQuery, MalformedQuery):
            outcomes.add("refused")
        else:
            outcomes.add("answered")
            assert "hidden" not in repr(answer)
    assert outcomes == {"answered", "refused"}
