"""The kit's tests of generated states and queries, whose right answers are the in-memory store's."""

from typing import ClassVar

from hypothesis import given

from wowquery import Caller, Commit, QueryPlane
from wowquery.testing.kit.generators.examples import Example, answer, examples, seeded, tolerant
from wowquery.testing.kit.harness import Harness, outcome, unique
from wowquery.testing.kit.specimens import Became, specimens
from wowquery.testing.planes import memory_plane


class GeneratedCases:
    """The tests that this module adds to `StoreContract`."""

    generated_examples: ClassVar[int] = 30
    """Each is up to eight states and nine queries."""

    def test_generated_queries_are_answered_as_in_memory(self, harness: Harness) -> None:
        run = harness.runner.run
        reference = run(harness.exits.enter_async_context(memory_plane([specimens])))

        @seeded(self.generated_examples)
        @given(examples())
        def agrees(example: Example) -> None:
            run(_compare(harness, reference, example))

        agrees()


async def _compare(harness: Harness, reference: QueryPlane, example: Example) -> None:
    tenant = unique()
    commits = [Commit(id, [Became(state)], tenant=tenant) for id, state in example.states.items()]
    await reference.append_all(specimens, commits)
    right = reference.api.of(Caller(tenant=tenant)).snapshots(specimens)
    tested = await harness.seeded(example.states)
    assert {row.aggregate_id: row.state for row in await tested.list()} == example.states
    for query in example.queries:
        expected = tolerant(query, await answer(right, query), small_numbers=example.small_numbers)
        assert await outcome(answer(tested, query)) == expected, query
