"""The kit's tests of aggregates that are set aside, because the code cannot apply one of their commits."""

from wowquery import Commit
from wowquery.spi.store import View
from wowquery.testing.kit.harness import Harness, Refused, case
from wowquery.testing.kit.orders import Added, Order, Paid, Placed, order_type, orders
from wowquery.testing.kit.stored import LIVE, commit, generation, set_aside, stored_records, tombstone

_REFUSED = Refused("wow.query.not-caught-up")


async def _listed(view: View, after: int = 0) -> list[int]:
    return sorted(map(int, await view.set_aside(after)))


class SetAsideCases:
    """The tests that this module adds to `StoreContract`."""

    @case
    async def test_what_is_set_aside_goes_wherever_the_rows_go(self, harness: Harness) -> None:
        harness.isolate()
        views = (await harness.store()).views
        live, staged = [await views.view(each) for each in (LIVE, generation("staged"))]
        first = await live.checkpoint()
        assert await set_aside(live, commit(1, "a"), commit(2, "b\0'é"), commit(3, "c"))
        assert not await set_aside(live, commit(4, "late"), before=first)
        assert await set_aside(live, commit(4, "a", 2))
        assert (await live.checkpoint()).set_aside == 2**62 + 4
        assert [await _listed(live, after) for after in (0, 3, 4)] == [[2, 3, 4], [4], []]
        assert (await stored_records(live), await _listed(staged)) == ([], [])

        await set_aside(staged, commit(3, "c"), commit(6, "d"))
        await views.erase(LIVE.model, LIVE.id, [tombstone(5, "c")])
        assert (await _listed(live), await _listed(staged)) == ([2, 4], [3, 6])
        assert await views.promote(staged.generation, LIVE)
        assert (await _listed(live), (await live.checkpoint()).set_aside) == ([3, 6], 2**62 + 6)
        assert await views.drop(LIVE.model, LIVE.id)
        assert await _listed(await views.view(LIVE)) == []

    @case
    async def test_old_code_sets_aside_only_the_aggregate_that_has_a_newer_event(
        self, harness: Harness
    ) -> None:
        harness.isolate()
        older = order_type(events=[Placed, Added])
        old, new = await harness.plane(older), await harness.plane(orders)
        await old.append_all(
            older, [Commit(id, [Placed(1)], tenant=id[0], owner="ann") for id in ("a1", "a2", "b1")]
        )
        later = [Commit("a1", [Added(1)], tenant="a"), Commit("a1", [Paid()], tenant="a", owner="bob")]
        await new.append_all(orders, later)
        trusted = old.api.trusted(tenant="a").strong()
        ann, bob = (harness.reader(old, tenant="a", owner=it).strong() for it in ("ann", "bob"))

        assert (await old.append(older, "a2", [Added(1)], tenant="a")).version == 2
        await harness.expect("load", old.load(older, "a1", tenant="a"), _REFUSED)
        await harness.expect("append", old.append(older, "a1", [Added(1)], tenant="a"), _REFUSED)
        await harness.expect("get", bob.snapshots(older).get("a1"), _REFUSED)
        await harness.expect("get by its former owner", ann.snapshots(older).get("a1"), None)
        await harness.expect("count", trusted.snapshots(older).count(), _REFUSED)
        await harness.expect("events", trusted.events(older).count(), _REFUSED)
        await harness.expect("another tenant", old.api.trusted(tenant="b").strong().events(older).count(), 1)
        assert (await ann.snapshots(older).get("a2")).version == 2
        assert [row.aggregate_id for row in await ann.stale().snapshots(older).list()] == ["a2"]
        last_good = await trusted.stale().snapshots(older).get("a1")
        assert last_good is not None
        assert (last_good.version, last_good.owner_id, last_good.state) == (2, "bob", Order("OPEN", 2))

        assert await old.erase(older, "a1", tenant="a")
        assert (await old.append(older, "a1", [Placed(5)], tenant="a")).version == 1
        await harness.expect("count once it is erased", trusted.snapshots(older).count(), 2)
        await harness.expect("events once it is erased", trusted.events(older).count(), 3)
        assert (await old.status())[older.name].set_aside_total == 0
