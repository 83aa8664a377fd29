"""A live query of a projection has it folded at once, but only for writes that could touch the query."""

import asyncio

from tests.gateway.billing import Invoice, acme, balances, customer_type, invoices, store, tags
from tests.gateway.shop import NO_POLLS
from wowquery.testing import memory_plane


async def test_a_projection_is_folded_at_once_only_for_a_tenant_that_is_watched():
    no_polls = {"wow": {"query": NO_POLLS}}
    async with memory_plane([customer_type(), tags, invoices, balances], overrides=no_polls) as plane:
        follower = plane.container.projections()[0].snapshots
        answers = acme(plane, balances).watch({"kind": "list"})
        await anext(answers)
        for total in 1, 2:
            await store(plane, invoices, {total: Invoice("ann", total)})
            await anext(answers)
        idle, position = asyncio.ensure_future(anext(answers)), follower.position
        await store(plane, invoices, {"i": Invoice("ann")}, tenant="rival")
        await asyncio.sleep(0.02)
        assert follower.position == position
        await store(plane, invoices, {"i": Invoice("bob")})
        assert len(await idle) == 2
