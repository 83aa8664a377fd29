"""The kit's tests of `include`, which every store serves, whether or not it joins references."""

from collections.abc import Sequence
from typing import Any, get_args
from uuid import UUID

from wowquery import Commit, F, QueryPlane
from wowquery.testing.kit.deals import (
    OWNER,
    Deal,
    DealBecame,
    Hiding,
    LinkedRow,
    Party,
    PartyBecame,
    Share,
    append_rows,
    deals,
    parties,
)
from wowquery.testing.kit.harness import Harness, Refused, case
from wowquery.testing.kit.tables import ids

_AWKWARD, _BANK = "a\0'\"é,{}\\", UUID(int=0xAB)
_HIDDEN = get_args(Hiding)
_ROWS = (
    *(LinkedRow(id, Party(secret="hush")) for id in ("ann", "7", "08", str(_BANK), _AWKWARD)),
    *(LinkedRow(how, Party(), how) for how in _HIDDEN),
    LinkedRow("a", Deal(party_id="ann", agent_id=7, witness_ids=["7", *_HIDDEN, "ANN", "", "ann", "7"])),
    LinkedRow("b", Deal(party_id=_AWKWARD, agent_id=8, shares=[Share(None), Share("ann")])),
    LinkedRow("c", Deal(party_id="policy", bank_id=_BANK, witness_ids=[])),
)
_NAMES = ("party", "agent", "bank", "witnesses", "holder")
_TARGETS = [
    ["ann", "7", None, ["7", *(None for _ in _HIDDEN), None, None, "ann", "7"], []],
    [_AWKWARD, None, None, [], [None, "ann"]],
    [None, None, str(_BANK), [], []],
]


def _id_of(target: Any) -> Any:
    return list(map(_id_of, target)) if isinstance(target, list) else target and target.aggregate_id


def _targets(rows: Sequence[Any]) -> list[list[Any]]:
    """The ids of each row's included targets."""
    return [list(map(_id_of, row.refs.values())) for row in rows]


async def _check_across_tenants(harness: Harness, plane: QueryPlane) -> None:
    """Each row gets the target of its own tenant, also where they are too many for one statement."""
    tenants = [f"{harness.tenant}-{number:02}" for number in range(34)]
    # Others have a party with the id that the first tenant's deal names, which that tenant lacks.
    keys = [*((it, it) for it in tenants[1:]), (tenants[1], tenants[0])]
    await plane.append_all(parties, [Commit(id, [PartyBecame(Party())], tenant=it) for it, id in keys])
    await plane.append_all(deals, [Commit("d", [DealBecame(Deal(party_id=it))], tenant=it) for it in tenants])
    everyone = harness.current(plane.api.trusted()).snapshots(deals)
    rows = await everyone.list(F.tenantId.in_(tenants), include=["party"])
    assert [(party := row.refs["party"]) and party.tenant_id for row in rows] == [None, *tenants[1:]]


async def _check_the_most_ids(harness: Harness, plane: QueryPlane) -> None:
    """The store runs the statement of an `include` with as many ids as the budget allows."""
    most = plane.settings.query.budgets.in_process.max_included_rows
    mine = harness.current(plane.api.trusted(tenant=harness.tenant).unbounded()).snapshots(parties)
    assert await ids(mine.list(F.ids([str(number) for number in range(most)]))) == ["7"]


class IncludeCases:
    """The tests that this module adds to `StoreContract`."""

    @case
    async def test_every_read_of_rows_includes_the_targets_that_its_reader_sees(
        self, harness: Harness
    ) -> None:
        plane = await harness.plane(parties, deals, query={"stream": {"chunk-size": 2}})
        await append_rows(plane, harness.tenant, _ROWS)
        reader = harness.reader(plane, owner=OWNER)
        mine = reader.snapshots(deals)
        first = await mine.cursor(size=2, include=_NAMES)
        reads = {
            "list": await mine.list(include=_NAMES),
            "paged": (await mine.paged(include=_NAMES)).items,
            "cursor": first.items + (await mine.cursor(cursor=first.next_cursor, include=_NAMES)).items,
            "stream": [row async for row in mine.stream(include=_NAMES)],
            "first and get": [
                await mine.first(include=_NAMES),
                *[await mine.get(id, include=_NAMES) for id in "bc"],
            ],
        }
        assert {kind: _targets(rows) for kind, rows in reads.items()} == dict.fromkeys(reads, _TARGETS)
        assert reads["list"][0].refs["party"] == await reader.snapshots(parties).get("ann")
        document = await mine.query({"kind": "single", "include": ["party"]})
        ann = await reader.snapshots(parties).query({"kind": "single", "filter": F.id("ann")})
        assert document["refs"] == {"party": ann}
        assert "hush" not in repr([reads, document])
        await harness.expect(
            "by a sensitive id", mine.list(include=["informer"]), Refused("protected-comparison")
        )
        await _check_across_tenants(harness, plane)
        await _check_the_most_ids(harness, plane)
