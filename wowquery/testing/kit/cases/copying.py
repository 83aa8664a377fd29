"""The kit's test of `wowquery copy`, into the store and out of it, and a plain reading of what it moves."""

import asyncio
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any

import pytest

from wowquery import Commit, Committed, QueryPlane
from wowquery.copying.marker import MARKER
from wowquery.copying.store_copy import StoreCopy
from wowquery.spi.store import Store
from wowquery.subscriptions.state import SUBSCRIPTIONS, SubscriptionState, generation_of
from wowquery.testing.kit.harness import Harness, case, unique
from wowquery.testing.kit.ledger import Assigned, Charged, bills, refunds

_ALL = 10**6


async def contents_of(store: Store) -> dict[tuple[str, str], Any]:
    """All that a copy must keep of a small store, by what it is and whose."""
    found: dict[tuple[str, str], Any] = {}
    for name in await store.logs.names():
        if name != MARKER:
            found["description", name] = await store.logs.description(name)
        if await store.logs.has_log(name):
            log = await store.logs.log(name)
            found["head", name] = await log.head(), await log.size()
            found["commits", name] = list(await log.read(0, _ALL))
            found["erased requests", name] = dict(await log.all_erased_requests("", _ALL))
    for each in await store.views.generations(SUBSCRIPTIONS):
        state = SubscriptionState.of(each.checkpoint)
        records = await (await store.views.view(generation_of(state.name))).set_aside(0)
        parked = sorted(it.partition(b",")[2] for it in records if b"{" in it)
        found["subscription", state.name] = state, parked
    return found


async def fill(plane: QueryPlane, tenant: str) -> None:
    """Give a plane of bills and refunds one of each thing that a copy moves, but for a followed log."""

    @plane.subscribe("kit.copied", [bills, refunds], on_error="park", attempts=1)
    async def handle(commit: Committed) -> None:
        if commit.id == "parked":
            raise ValueError

    for id in ("erased", "é\0'", "redacted", "parked", "later"):
        commit = Commit(id, [Assigned((id,)), Charged(7)], tenant=tenant, request_id="r", operator="o")
        await plane.append_together([(refunds, commit), (bills, replace(commit, owner="w", space="s"))])
    await plane.erase(bills, "erased", tenant=tenant)
    await plane.redact(bills, "redacted", without_parties, tenant=tenant)
    await delivered(plane)


async def change(plane: QueryPlane, tenant: str) -> None:
    """After `fill`: append, and erase and redact what has been copied already."""
    await plane.append(bills, "erased", [Assigned(("anew",))], tenant=tenant)
    for id in ("erased", "later"):
        await plane.redact(bills, id, without_parties, tenant=tenant)
    await plane.erase(refunds, "later", tenant=tenant)
    await plane.append(bills, "later", [Charged(1)], tenant=tenant)
    await delivered(plane)


def without_parties(event: Any) -> Any:
    """The `rewrite` of a redaction of a bill."""
    return Assigned(()) if isinstance(event, Assigned) else event


async def delivered(plane: QueryPlane) -> None:
    """Wait until no subscription lags."""
    async with asyncio.timeout(30):
        while any(it.lag for it in (await plane.subscriptions()).values()):  # noqa: ASYNC110
            await asyncio.sleep(0.01)


async def copy_along(stores: Sequence[Store]) -> None:
    """Copy each store to the next, and require that they then all hold the same."""
    for source, target in pairwise(stores):
        await (copy := StoreCopy(source, target)).run()
        await copy.finish_erasures()
        assert await contents_of(target) == await contents_of(source)


class CopyingCases:
    """The tests that this module adds to `StoreContract`."""

    @case
    async def test_logs_are_copied_into_it_and_out_of_it_whole_and_again_after_a_redaction(
        self, harness: Harness
    ) -> None:
        if harness.log_url is not None:
            pytest.skip("the store holds only copies")
        harness.isolate()
        first, last = (replace(harness, keys={"url": f"memory://{unique()}"}) for _ in range(2))
        plane, stores = await first.plane(bills, refunds), [await it.store() for it in (first, harness, last)]
        for step in (fill, change):
            await step(plane, harness.tenant)
            await copy_along(stores)
        # The next write comes after all that kept their places in the store's order.
        [newest] = await (log := await stores[1].logs.log(bills.name)).read(
            (await log.head()).position - 1, 1
        )
        moved = await harness.plane(refunds)
        receipt = await moved.append(refunds, "redacted", [Charged(1)], tenant=harness.tenant)
        [commit] = await (await stores[1].logs.log(refunds.name)).read(receipt.position - 1, 1)
        assert (commit.version, commit.sequence > newest.sequence) == (2, True)
