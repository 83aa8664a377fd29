"""The reference is itself judged, together with the planner, by an independent reading of the language."""

import asyncio

from hypothesis import given

from tests.stores.memory import oracle
from wowquery import Caller, Commit
from wowquery.testing import memory_plane
from wowquery.testing.kit.deals import OWNER, append_rows, deals, parties
from wowquery.testing.kit.generators.examples import answer, examples, seeded, tolerant
from wowquery.testing.kit.generators.references import LINKED_BUDGET, linked_examples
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


def id_of(target, member):
    if isinstance(target, list):
        return [id_of(each, member) for each in target]
    return None if target in (None, oracle.MISSING) else target[member]


async def check_linked(example):
    records = oracle.linked_records(example.twin)
    async with memory_plane([parties, deals], overrides={"wow": {"query": LINKED_BUDGET}}) as plane:
        await append_rows(plane, "t", example.twin)
        for model, query in example.queries:
            reader = plane.api.of(Caller(tenant="t", owner=OWNER)).snapshots(model)
            assert await answer(reader, query) == tolerant(
                query, oracle.answer_from(records[model], query)
            ), query
            targets = {record["id"]: record["refs"] for record in records[model]}
            for row in await reader.query(query) if query["kind"] == "list" else ():
                for name in query["include"]:
                    assert id_of(row["refs"][name], "aggregateId") == id_of(
                        targets[row["aggregateId"]][name], "id"
                    )


@seeded(25)
@given(linked_examples())
def test_generated_references_lead_where_plain_python_follows_them(example):
    asyncio.run(check_linked(example))
