"""Generated states and queries, judged by the in-memory store."""

from typing import ClassVar

from hypothesis import given

from wowquery import Caller, Commit, QueryPlane
from wowquery.testing.kit.bench import Bench, outcome, unique
from wowquery.testing.kit.generating.examples import Example, answer, examples, seeded, tolerant
from wowquery.testing.kit.specimens import Became, specimens
from wowquery.testing.planes import memory_plane


class GeneratedCases:
    generated_examples: ClassVar[int] = 30
    """Each is up to eight states and nine queries."""

    def test_generated_queries_are_answered_as_in_memory(self, bench: Bench) -> None:
        run = bench.runner.run
        reference = run(bench.exits.enter_async_context(memory_plane([specimens])))

        @seeded(self.generated_examples)
        @given(examples())
        def agrees(example: Example) -> None:
            run(_compare(bench, reference, example))

        agrees()


async def _compare(bench: Bench, reference: QueryPlane, example: Example) -> None:
    tenant = unique()
    commits = [Commit(id, [Became(state)], tenant=tenant) for id, state in example.states.items()]
    await reference.append_all(specimens, commits)
    right = reference.api.of(Caller(tenant=tenant)).snapshots(specimens)
    tested = await bench.seeded(example.states)
    assert {row.aggregate_id: row.state for row in await tested.list()} == example.states
    for query in example.queries:
        expected = tolerant(query, await answer(right, query), tame=example.tame)
        assert await outcome(answer(tested, query)) == expected, query
