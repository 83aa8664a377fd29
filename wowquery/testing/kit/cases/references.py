"""The kit's tests of references. A store that does not join must refuse the joins, and still `include`."""

from base64 import urlsafe_b64decode
from collections.abc import Awaitable, Sequence
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from typing import Annotated, Any, ClassVar, get_args
from uuid import UUID

from hypothesis import given

from wowquery import AggregateType, Caller, F, QueryPlane, Ref
from wowquery.testing.kit.deals import (
    OWNER,
    Deal,
    Hiding,
    LinkedRow,
    Party,
    Share,
    append_rows,
    can_join,
    deals,
    parties,
)
from wowquery.testing.kit.generators.examples import answer, seeded, tolerant
from wowquery.testing.kit.generators.queries import Document
from wowquery.testing.kit.generators.references import (
    LINKED_BUDGET,
    LinkedExample,
    follows_references,
    linked_examples,
)
from wowquery.testing.kit.harness import Harness, Refused, case, outcome, unique
from wowquery.testing.kit.specimens import SpecimenLine, utc
from wowquery.testing.kit.tables import TOO_MANY_DIGITS, by, cursor_rows, ids, tuples
from wowquery.testing.planes import memory_plane

S, PARTY = F.state, F.refs.party
CANNOT_JOIN = Refused("unsupported-capability")

_BANK, _HUGE = UUID(int=0xAB), Decimal("1E+2000")
_ANN = Party(text="Ann", number=1, amount=Decimal("1.50"), at=utc("2025-01-01T00:00:00.000001"), tags=["x"])
_BOB = Party(text="Bob", number=2, amount=Decimal(2), day=date.max, title="red shoes", parent_id="ann")
_ROWS = (
    LinkedRow("ann", _ANN),
    LinkedRow("bob", _BOB),
    LinkedRow(
        "7", Party(text="Seven", lines=[SpecimenLine(number=3), SpecimenLine(number=4)], parent_id="bob")
    ),
    LinkedRow("08", Party(text="Eight", parent_id="gone")),
    LinkedRow(str(_BANK), Party(text="Bank")),
    LinkedRow("gone", Party(text="Ann", amount=_HUGE, parent_id="ann"), "deletion"),
    LinkedRow("yours", Party(text="Ann", amount=_HUGE), "owner"),
    LinkedRow("private", Party(text="Ann", amount=_HUGE), "policy"),
    LinkedRow("abroad", Party(text="Ann", amount=_HUGE), "tenant"),
    LinkedRow("ann", Party(text="Another Ann"), "tenant"),
    LinkedRow("a1", Deal(party_id="ann", number=10, agent_id=7, witness_ids=["bob", "yours", "bob"])),
    LinkedRow("a2", Deal(party_id="ann", number=20, agent_id=8, witness_ids=["ann", "7"])),
    LinkedRow("b1", Deal(party_id="bob", number=5, bank_id=_BANK, shares=[Share(None), Share("ann")])),
    LinkedRow("s1", Deal(party_id="7", number=1, witness_ids=[], informer_id="ann")),
    *(LinkedRow(f"x-{id}", Deal(party_id=id)) for id in ("abroad", "gone", "nobody", "private", "yours")),
    LinkedRow("x0", Deal()),
    LinkedRow("h1", Deal(party_id="08", amount=_HUGE), "deletion"),
    LinkedRow("h2", Deal(party_id="08", amount=_HUGE), "owner"),
    LinkedRow("h3", Deal(party_id="08", amount=_HUGE), "policy"),
    LinkedRow("h4", Deal(party_id="08", amount=_HUGE), "tenant"),
    LinkedRow("h5", Deal(party_id="ann"), "tenant"),
)
_NO_PARTY = "x-abroad x-gone x-nobody x-private x-yours x0"

_DEAL_FILTERS = (
    (PARTY.state.text == "Ann", "a1 a2"),
    (PARTY.state.text != "Ann", f"b1 s1 {_NO_PARTY}"),
    (PARTY.is_null(), _NO_PARTY),
    (PARTY.state.text.exists(), "a1 a2 b1 s1"),
    (PARTY.state.text.starts_with("b", ignore_case=True) | (S.number == 20), "a2 b1"),
    (PARTY.state.tags == "x", "a1 a2"),
    (PARTY.state.lines.element_match(F.number > 3), "s1"),
    (PARTY.owner_id.in_([OWNER, "you"]), "a1 a2 b1 s1"),
    (PARTY.state.amount * S.number > 12, "a1 a2"),
    (PARTY.refs.parent.state.text == "Ann", "b1"),
    (PARTY.refs.parent.refs.parent == "ann", "s1"),
    (PARTY.any(F.id("bob") | F.id("yours")), "b1"),
    (PARTY.any(F.match_none()) | (S.number == 5), "b1"),
    (F.refs.agent.is_not_null(), "a1"),
    (F.refs.bank.state.text == "Bank", "b1"),
    (F.refs.witnesses.any(S.text == "Ann"), "a2"),
    (F.refs.witnesses.any((S.text == "Ann") & (F.id("7"))), ""),
    (F.refs.witnesses.any(F.refs.parent == "ann"), "a1"),
    (F.refs.witnesses.any(S.amount + 1 > 0), "a1 a2"),
    (~F.refs.witnesses.any() & (S.number > 0), "b1 s1"),
    (F.refs.holder.any(S.number == 1), "b1"),
    (PARTY.any(F.referrers(deals, "witnesses").any(S.number == 10)), "b1"),
)
_PARTY_FILTERS = (
    (F.referrers(deals, "party").any(), "7 ann bob"),
    (F.referrers(deals, "party").any(S.number > 10), "ann"),
    (~F.referrers(deals, "party").any(), f"{_BANK} 08"),
    (F.referrers(deals, "party").any(S.amount + 1 > 0), ""),
    (F.referrers(deals, "agent").any(), "7"),
    (F.referrers(deals, "bank").any(), str(_BANK)),
    (F.referrers(deals, "witnesses").any(PARTY.state.text == "Ann"), "7 ann bob"),
    (F.referrers(deals, "holder").any(), "ann"),
    (F.referrers(parties, "parent").any(), "ann bob"),
    (F.refs.parent.is_null(), f"{_BANK} 08 ann"),
    (F.deletion("all") & F.refs.parent.is_not_null(), "7 bob gone"),
)
_ORDERS = (
    ([PARTY.state.text.asc()], f"{_NO_PARTY} a1 a2 b1 s1"),
    ([PARTY.state.amount.desc(), S.number.asc()], f"b1 a1 a2 {_NO_PARTY} s1"),
    ([PARTY.state.at.desc(), PARTY.state.day.desc(), F.aggregate_id.asc()], f"a1 a2 b1 s1 {_NO_PARTY}"),
    ([PARTY.last_event_time.asc(), PARTY.refs.parent.asc()], f"{_NO_PARTY} a1 a2 b1 s1"),
)
_GROUPINGS = (
    (
        by(PARTY.state.text.terms(), F.count(), S.number.sum()),
        [(None, 6, None), ("Ann", 2, 30), ("Bob", 1, 5), ("Seven", 1, 1)],
    ),
    (by(PARTY.state.number.sum(), PARTY.distinct_count(), (PARTY.state.amount * 2).max("m")), [(4, 3, 4)]),
    (by(F.count(filter=F.refs.witnesses.any()), F.count("n", filter=PARTY.state.number == 2)), [(2, 1)]),
    (by(F.number.sum(), elements=[PARTY.state.lines.elements()]), [(7,)]),
    (by(PARTY.state.at.date_histogram("month"), F.count()), [(None, 8), (1_735_689_600_000, 2)]),
    (by(F.last_event_time.date_part("month-of-year"), F.count(filter=PARTY.any())), [(3, 4)]),
)


def _people(parent_type: Any) -> tuple[AggregateType[Any], Any]:
    """A model, and the class of its state and its one event, which has a `parent_id` of this type."""

    @dataclass(frozen=True)
    class Person:
        name: str
        parent_id: parent_type

    return AggregateType("kit.relative", state=Person, events=[Person], evolve=lambda _, event: event), Person


class _Joins:
    """A plane with `_ROWS`, and a check that expects a refusal if its store does not join."""

    def __init__(self, harness: Harness, plane: QueryPlane) -> None:
        self._harness, self.plane = harness, plane
        reader = harness.reader(plane, owner=OWNER)
        self.deals, self.parties = reader.snapshots(deals), reader.snapshots(parties)

    @classmethod
    async def open(cls, harness: Harness) -> "_Joins":
        plane = await harness.plane(parties, deals)
        await append_rows(plane, harness.tenant, _ROWS)
        return cls(harness, plane)

    async def expect(self, question: object, found: Awaitable[Any], expected: object) -> None:
        await self._harness.expect(question, found, expected if can_join(self.plane) else CANNOT_JOIN)


class ReferenceCases:
    """The tests that this module adds to `StoreContract`."""

    linked_examples: ClassVar[int] = 3
    """Each is two sets of some twenty rows, and up to eighteen queries."""

    @case
    async def test_references_are_followed_to_visible_rows_alone(self, harness: Harness) -> None:
        joins = await _Joins.open(harness)
        for reader, cases in ((joins.deals, _DEAL_FILTERS), (joins.parties, _PARTY_FILTERS)):
            for filter, expected in cases:
                await joins.expect(filter, ids(reader.list(filter)), expected.split())
        for sort, expected in _ORDERS:
            await joins.expect(sort, ids(joins.deals.list(sort=sort)), expected.split())
            await joins.expect(("cursor", sort), ids(cursor_rows(joins.deals, sort, 3)), expected.split())
        for asked, groups in _GROUPINGS:
            await joins.expect(asked, tuples(joins.deals.aggregate(**asked)), groups)
        pinned = cursor_rows(joins.deals, [PARTY.state.text.desc()], 1, PARTY.state.text == "Ann")
        await joins.expect("a sort that the filter pins", ids(pinned), ["a2", "a1"])
        await joins.expect("count", joins.deals.count(PARTY.is_null()), 6)
        await joins.expect("page", _page(joins.deals), (["b1", "a2"], 3))
        if not await harness.lacks():
            await joins.expect("search", ids(joins.deals.list(PARTY.any(F.search("shoes")))), ["b1"])

    @case
    async def test_a_reference_stays_in_its_tenant_and_follows_its_target(self, harness: Harness) -> None:
        joins, tenant = await _Joins.open(harness), harness.tenant
        trusted = harness.current(joins.plane.api.trusted())
        here, name = F.tenant_id(tenant) | F.tenant_id(f"{tenant}x"), PARTY.state.text
        found = trusted.snapshots(deals).list(here & name.ends_with("Ann"), sort=[name.desc()])
        await joins.expect("targets", ids(found), ["h5", "x-yours", "x-private", "a2", "a1"])
        named = trusted.snapshots(parties).list(here & F.referrers(deals, "party").any(F.id("h5")))
        await joins.expect("referrers", _texts(named), ["Another Ann"])
        await joins.expect("before", joins.deals.count(name == "Bob"), 1)
        first = await outcome(joins.deals.cursor(PARTY.is_not_null(), sort=[name.asc()], size=2))
        await append_rows(joins.plane, tenant, [LinkedRow("ann", Party(text="Bob"))])
        await joins.expect("after", joins.deals.count(name == "Bob"), 3)
        if can_join(joins.plane):
            rest = await joins.deals.cursor(PARTY.is_not_null(), sort=[name.asc()], cursor=first.next_cursor)
            assert [row.aggregate_id for row in rest.items] == ["a1", "a2", "b1", "s1"]

    @case
    async def test_an_error_in_a_visible_row_tells_of_no_hidden_one(self, harness: Harness) -> None:
        plane, lone, named = await harness.plane(parties, deals), unique(), unique()
        rows = [LinkedRow("rich", Party(amount=_HUGE)), LinkedRow("d", Deal(party_id="gone", amount=_HUGE))]
        hidden = [LinkedRow(how, Deal(party_id="rich"), how) for how in get_args(Hiding)]
        await append_rows(plane, lone, rows)
        await append_rows(plane, named, [*rows, *hidden, LinkedRow("gone", Party(), "owner")])
        fails = S.amount + 1 > 0
        for model, filter in (
            (deals, PARTY.state.amount + 1 > 0),
            (deals, PARTY.any(fails)),
            (deals, PARTY.is_not_null() & fails),
            (parties, F.referrers(deals, "party").any(fails)),
            (parties, F.referrers(deals, "party").any() & fails),
        ):
            first, second = (harness.reader(plane, tenant=it, owner=OWNER) for it in (lone, named))
            expected = await outcome(first.snapshots(model).count(filter))
            await harness.expect(filter, second.snapshots(model).count(filter), expected)

    @case
    async def test_stored_aggregates_answer_by_a_new_reference_with_no_rebuild(
        self, harness: Harness
    ) -> None:
        (old, person), (new, _) = _people(str), _people(Annotated[str, Ref("kit.relative")])
        assert old.fingerprint == new.fingerprint
        before, tenant = await harness.plane(old), harness.tenant
        await before.append(old, "a", [person("Ann", "")], tenant=tenant)
        await before.append(old, "b", [person("Bob", "a")], tenant=tenant)
        after = await harness.plane(new)
        await before.append(old, "c", [person("Cy", "a")], tenant=tenant)
        reader = harness.reader(after).strong().snapshots(new)
        for filter, expected in (
            (F.refs.parent.state.name == "Ann", ["b", "c"]),
            (F.referrers(new, "parent").any(S.name == "Cy"), ["a"]),
        ):
            await harness.expect(
                filter, ids(reader.list(filter)), expected if can_join(after, new) else CANNOT_JOIN
            )

    def test_generated_references_are_answered_as_in_memory_whatever_is_hidden(
        self, harness: Harness
    ) -> None:
        run = harness.runner.run
        memory = memory_plane([parties, deals], overrides={"wow": {"query": LINKED_BUDGET}})
        reference = run(harness.exits.enter_async_context(memory))
        tested = run(harness.plane(parties, deals, query=LINKED_BUDGET))

        @seeded(self.linked_examples)
        @given(linked_examples())
        def agrees(example: LinkedExample) -> None:
            run(_compare(harness, reference, tested, example))

        agrees()


async def _page(reader: Any) -> tuple[list[str], int]:
    page = await reader.paged(PARTY.state.number > 0, sort=[PARTY.state.text.desc()], size=2)
    return [row.aggregate_id for row in page.items], page.total


async def _texts(rows: Awaitable[Sequence[Any]]) -> list[str]:
    return [row.state.text for row in await rows]


async def _compare(
    harness: Harness, reference: QueryPlane, tested: QueryPlane, example: LinkedExample
) -> None:
    """Check that the store answers as the reference does, and just the same from both sets of rows."""
    tenant, twin = unique(), unique()
    await append_rows(reference, tenant, example.rows)
    await append_rows(tested, tenant, example.rows)
    await append_rows(tested, twin, example.twin)
    for model, query in example.queries:
        right = reference.api.of(Caller(tenant=tenant, owner=OWNER)).snapshots(model)
        expected = tolerant(query, await _whole(right, query, tenant), small_numbers=example.small_numbers)
        if follows_references(query) and not can_join(tested):
            expected = CANNOT_JOIN
        first, second = [
            await outcome(_whole(harness.reader(tested, tenant=it, owner=OWNER).snapshots(model), query, it))
            for it in (tenant, twin)
        ]
        assert (first, second) == (expected, expected), (model, query)
        assert (first == TOO_MANY_DIGITS) == (second == TOO_MANY_DIGITS), (model, query)


async def _whole(reader: Any, query: Document, tenant: str) -> Any:
    """All that a query gives: records, targets, totals and every cursor, without the name of its tenant."""
    if query["kind"] == "aggregate":
        return await answer(reader, query)
    pages = [await reader.query(query)]
    while query["kind"] == "cursor" and (cursor := pages[-1]["nextCursor"]):
        pages[-1]["nextCursor"] = urlsafe_b64decode(cursor + "==").decode()
        pages.append(await reader.query({**query, "cursor": cursor}))
        assert len(pages) < 10, "the cursor does not end"
    return repr(pages).replace(tenant, "tenant")
