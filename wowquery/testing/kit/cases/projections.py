"""The kit's tests of projections, whose rows must be a plain fold of the logs, after erasures too."""

from itertools import islice
from typing import Any

from wowquery import Commit, F, QueryPlane
from wowquery.testing.kit.harness import Harness, Refused, case, unique
from wowquery.testing.kit.ledger import (
    Assigned,
    Charged,
    Step,
    as_rows,
    bills,
    folded,
    random_steps,
    refunds,
    statements,
    take_step,
)


async def _plane(harness: Harness) -> QueryPlane:
    return await harness.plane(bills, refunds, statements, query={"watch": {"poll-interval": "50ms"}})


async def _rows(plane: QueryPlane, *tenants: str, strong: bool = False) -> dict[Any, Any]:
    readers = [plane.api.trusted(tenant=tenant) for tenant in tenants]
    lists = [(it.strong() if strong else it).snapshots(statements).list(F.deletion("all")) for it in readers]
    return {**as_rows([row for each in lists for row in await each])}


class ProjectionCases:
    """The tests that this module adds to `StoreContract`."""

    @case
    async def test_a_projection_is_a_plain_fold_of_what_two_processes_append_and_erase(
        self, harness: Harness
    ) -> None:
        planes, tenants = [await _plane(harness), await _plane(harness)], (harness.tenant, unique())
        steps = list(islice(random_steps(5, tenants, documents=3, erasures=0.08), 36))
        for number, step in enumerate(steps, 1):
            await take_step(plane := planes[number // 3 % 2], step)
            if number % 12 == 0:
                await harness.expect(number, _rows(plane, *tenants), folded(steps[:number]))
        await harness.expect("the other's", _rows(planes[1], *tenants, strong=True), folded(steps))
        await planes[0].rebuild(statements)
        await harness.expect("rebuilt", _rows(planes[1], *tenants, strong=True), folded(steps))
        await harness.expect("verified", planes[1].verify(statements), [])

    @case
    async def test_what_a_projection_cannot_fold_is_set_aside_until_its_source_is_erased(
        self, harness: Harness
    ) -> None:
        plane, tenant, other = await _plane(harness), harness.tenant, unique()
        steps: list[Step] = [
            (bills, Commit("good", [Assigned(("a",)), Charged(1)], tenant=tenant)),
            (bills, Commit("good", [Assigned(("a",)), Charged(2)], tenant=other)),
            (refunds, Commit("no row", [Assigned(("a", "b", "c")), Charged(-1)], tenant=tenant)),
            (bills, Commit("no key", [Assigned(("?",))], tenant=tenant)),
            (bills, Commit("late", [Assigned(("a", "b")), Charged(4)], tenant=tenant)),
        ]
        for step in steps:
            await take_step(plane, step)
        await harness.expect("its tenant", _rows(plane, tenant), Refused("wow.query.not-caught-up"))
        await harness.expect("another tenant", _rows(plane, other), folded(steps[1:2]))
        listed = [(it.tenant, it.id) for it in (await plane.status())[statements.name].set_aside]
        assert listed == [(tenant, id) for id in ("a", "b", "c", "kit.bill/no key")]

        for model, id in (refunds, "no row"), (bills, "no key"):
            steps.append((model, Commit(id, [], tenant=tenant)))
            await take_step(plane, steps[-1])
        await harness.expect("after the erasures", _rows(plane, tenant, other), folded(steps))
        assert not (await plane.status())[statements.name].set_aside
