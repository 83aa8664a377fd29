"""The reference is itself judged, together with the planner, by an independent reading of the language."""

import asyncio

from hypothesis import given

from tests.stores.memory import oracle
from wowquery import Commit
from wowquery.testing import memory_plane
from wowquery.testing.kit.generators.examples import answer, examples, seeded, tolerant
from wowquery.testing.kit.specimens import Became, specimens


async def check(example):
    async with memory_plane([specimens]) as plane:
        commits = [Commit(id, [Became(state)]) for id, state in example.states.items()]
        await plane.append_all(specimens, commits)
        reader = plane.api.trusted(tenant="(0)").snapshots(specimens)
        for query in example.queries:
            assert await answer(reader, query) == tolerant(query, oracle.answer(example.states, query)), query


@seeded(150)
@given(examples())
def test_generated_queries_are_answered_as_plain_python_answers_them(example):
    asyncio.run(check(example))
