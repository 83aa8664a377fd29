"""A source that removes an aggregate, and leaves its id free."""

from dataclasses import dataclass

from tests.planes import plane_for
from wowquery import AggregateType, Commit
from wowquery.spi.engine import Removed


@dataclass(frozen=True)
class Added:
    amount: int


class Entries(list):
    async def read(self, after, limit):
        return [(it, position) for position, it in enumerate(self, 1)][after or 0 :][:limit]

    async def head(self):
        return len(self)

    async def reached(self, position, head):
        return position >= head


async def test_a_removed_aggregate_begins_again_unless_it_was_erased(url):
    source = Entries(Commit(id, [Added(1)]) for id in ("again", "gone", "erased"))
    sums = AggregateType(
        "desk.sum",
        state=Added,
        events=[Added],
        evolve=lambda state, event: Added(event.amount + (state.amount if state else 0)),
        source=source,
    )
    async with plane_for([sums], stores={"main": {"url": url}}) as plane:
        assert await plane.erase(sums, "erased")
        source += [Removed(id, ()) for id in ("again", "gone", "erased", "unknown")]
        source += [Commit(id, [Added(5)]) for id in ("again", "erased")]
        rows = await plane.api.trusted().strong().snapshots(sums).list()
        assert [(it.aggregate_id, it.version, it.state.amount) for it in rows] == [("again", 1, 5)]
