"""What the planner refuses of a query that follows references, and what it tells of them."""

from base64 import urlsafe_b64decode, urlsafe_b64encode
from contextlib import asynccontextmanager
from dataclasses import dataclass, make_dataclass
from typing import Annotated

import pytest
from msgspec import structs

from wowquery import (
    AggregateType,
    Caller,
    F,
    Forbidden,
    InvalidQuery,
    MalformedQuery,
    QueryFailed,
    QueryPlane,
    Ref,
    Sensitive,
    load_settings,
)
from wowquery.testing import memory_plane
from wowquery.testing.kit.deals import OWNER, Deal, LinkedRow, Party, PartyBecame, append_rows, deals, parties

PARTY, INFORMER = F.refs.party, F.refs.informer
ROWS = [
    LinkedRow("ann", Party(text="Ann", number=1, secret="s")),
    LinkedRow("bob", Party(text="Bob", number=2)),
    LinkedRow("a", Deal(party_id="ann", informer_id="bob", witness_ids=["bob", "nobody"])),
    LinkedRow("b", Deal(party_id="bob", informer_id="ann")),
]


@asynccontextmanager
async def opened(*models, **wow):
    async with memory_plane([parties, deals, *models], overrides={"wow": wow}) as plane:
        await append_rows(plane, "t", ROWS)
        yield plane


def reader(plane, model=deals, **caller):
    return plane.api.of(Caller(**{"tenant": "t", "owner": OWNER, **caller})).snapshots(model)


async def refusal(answer):
    with pytest.raises(InvalidQuery) as raised:
        await answer
    (violation,) = raised.value.violations
    return f"{violation.path} {violation.code}: {violation.message}"


def listed(filter=F.match_all(), **members):  # noqa: B008
    return {"kind": "list", "filter": filter, **members}


def grouped(*groups, **members):
    return {"kind": "aggregate", "groupBy": groups, "metrics": [F.count()], **members}


REFUSALS = [
    (
        listed(F.refs.prty.version == 1),
        "filter.field unknown-field: kit.deal has no reference 'prty': the nearest is party",
    ),
    (listed(PARTY.state.txt == "a"), "kit.party has no field 'state.txt': the nearest is state.text"),
    (listed(F.state.party_id.text == "a"), "The fields of kit.party are under refs.party"),
    (listed(sort=[F.state.agent.text.asc()]), "The fields of kit.party are under refs.agent"),
    (listed(PARTY.parent.version == 1), "are under refs.party.refs.parent"),
    (
        listed(include=["party", "x"]),
        "include[1] unknown-field: kit.deal has no reference 'x': it has party,",
    ),
    (listed(include=["party.agent"]), "include goes one reference deep, so name party,"),
    (listed(PARTY.refs.deals.any()), 'filter with F.referrers("kit.deal", "party").any(...)'),
    (listed(PARTY.state.number == "a"), "does not suit refs.party.state.number"),
    (listed(PARTY.any(F.state.txt == "a")), "filter.predicate.field unknown-field: kit.party has no field"),
    (listed(F.refs.witnesses.version == 1), "F.refs.witnesses.any(...)"),
    (listed(sort=[F.refs.holder.version.asc()]), "sort[0].field element-scope-required"),
    (listed(F.state.shares.element_match(F.refs.holder.version == 1)), "not from an element of state.shares"),
    (
        listed(F.state.shares.element_match(F.referrers(deals, "party").any())),
        "tests a record, not an element",
    ),
    (listed(PARTY.any(F.deletion("all"))), "reaches no deleted snapshot"),
    (listed(F.search("a", fields=[PARTY.state.title])), "any(F.search(...))"),
    (listed(F["refs.party" + ".refs.parent" * 4] == "a"), "at most 4 references"),
    (
        listed(F.referrers("kit.dael", "party").any()),
        "filter.model unknown-field: there is no aggregate type 'kit.dael': the nearest is kit.deal",
    ),
    (
        listed(F.referrers(deals, "party").any()),
        "filter.reference value-mismatch: party of kit.deal refers to kit.party",
    ),
    (listed(projection={"include": ["refs.party.state"]}), "'party' is not included"),
    (listed(PARTY.state.secret == "s"), "refs.party.state.secret is sensitive"),
    (listed(PARTY.any(F.state.secret == "s")), "state.secret is sensitive"),
    (listed(INFORMER.is_null()), "state.informer_id is sensitive"),
    (listed(INFORMER.any()), "state.informer_id is sensitive"),
    (listed(sort=[INFORMER.state.text.asc()]), "state.informer_id is sensitive"),
    (listed(PARTY.any(F.referrers(deals, "informer").any())), "state.informer_id is sensitive"),
    (listed(include=["informer"]), "only a revealed reader may include it"),
    (grouped(INFORMER.state.text.terms()), "protected-aggregation"),
]


async def test_a_refusal_names_the_place_and_the_cause():
    async with opened() as plane:
        for query, expected in REFUSALS:
            assert expected in await refusal(reader(plane).query(query))
        events = plane.api.trusted().events(deals)
        for query in (listed(PARTY.version == 1), listed(include=["party"])):
            assert "only snapshots have references" in await refusal(events.query(query))


async def test_a_sensitive_id_leads_no_further_than_a_filter_on_it_would():
    async with opened(query={"sensitivity": {"display-comparable": True}}) as plane:
        mine, sort = reader(plane), [INFORMER.refs.parent.asc(), INFORMER.state.text.asc()]
        assert [row.aggregate_id for row in await mine.list(INFORMER.version == 1, sort=sort)] == ["b", "a"]
        assert "cursor-not-allowed" in await refusal(mine.cursor(sort=sort[:1]))
        assert "protected-aggregation" in await refusal(mine.query(grouped(INFORMER.terms())))
        assert "revealed" in await refusal(mine.query(listed(include=["informer"])))
        informed = F.referrers(deals, "informer").any(F.id("a"))
        assert "revealed" in await refusal(reader(plane, parties).list(informed))
        assert (await reader(plane, parties, reveal=True).first(informed)).aggregate_id == "bob"
        rows = await reader(plane, reveal=True).query(listed(include=["informer"]))
        assert [row["refs"]["informer"]["aggregateId"] for row in rows] == ["bob", "ann"]


async def test_the_budget_counts_references_nodes_and_operators_in_every_model():
    limits = {"max-references": 2, "max-filter-nodes": 5, "unindexed-sort-expensive": True}
    async with opened(
        query={"budgets": {"in-process": {**limits, "allow-expensive-operators": False}}}
    ) as plane:
        mine, first = reader(plane), PARTY.version == 1
        assert (
            len(await mine.query(listed(first & (PARTY.state.number > 0), include=["party", "party"]))) == 2
        )
        for query, expected in [
            (
                listed(first & PARTY.any(), include=["party"]),
                "more than 2 references: split it, or raise wow.query.budgets.in-process.max-references",
            ),
            (listed(first & PARTY.any(F.refs.parent.version == 1)), "more than 2 references"),
            (listed(first & PARTY.any(F.id("a") | F.id("b"))), "more than 5 nodes"),
            (listed(PARTY.any(F.state.text.contains("a"))), "expensive-operator-disabled"),
            (listed(sort=[PARTY.state.status.asc()]), "refs.party.state.status, which is in another model"),
        ]:
            assert expected in await refusal(mine.query(query))
        unbounded = plane.api.trusted().unbounded().snapshots(deals)
        assert "more than 16 references" in await refusal(unbounded.list(F.all(*[PARTY.any()] * 17)))


async def test_a_target_that_forbids_the_caller_forbids_the_query_even_if_no_row_matches():
    none = F.match_none()
    async with opened() as plane:
        barred = reader(plane, attributes={"barred": True})
        assert len(await barred.list()) == 2
        for query in (
            listed(none & (PARTY.state.text == "Ann")),
            listed(none, sort=[PARTY.state.txt.asc()]),
            listed(none, include=["party"]),
            {"kind": "count", "filter": PARTY.any(none)},
            grouped(PARTY.terms(), filter=none),
        ):
            with pytest.raises(Forbidden):
                await barred.query(query)


async def test_a_model_out_of_reach_is_as_one_that_does_not_exist():
    async with opened() as plane:
        gateway = plane.gateway
        for model, query, expected in [
            (deals, listed(PARTY.version == 1), "no reference 'party': mark a field"),
            (deals, listed(include=["prty"]), "no reference 'prty': mark a field"),
            (parties, listed(include=["deals"]), "no reference 'deals': it has parent"),
            (parties, listed(F.referrers(deals, "party").any()), "there is no aggregate type 'kit.deal'"),
        ]:
            target = gateway.target(model, "snapshot")
            access = structs.replace(gateway.trusted_access(), models=frozenset([model.name]))
            assert expected in await refusal(gateway.answer(target, query, access))
            assert "refs." not in await refusal(gateway.answer(target, listed(F.party.version == 1), access))
            described = gateway.describe(target, access)
            assert {it["target"] for it in described["references"]} <= access.models
            assert {it["model"] for it in described["referrers"]} <= access.models


@dataclass(frozen=True)
class Note:
    party_id: Annotated[str, Ref("kit.party")]
    source_id: Annotated[str, Ref("kit.party"), Sensitive("confidential")] = ""


def notes(**keywords):
    return AggregateType("kit.note", state=Note, events=[Note], evolve=lambda _, event: event, **keywords)


async def test_a_policy_cannot_follow_a_reference():
    async with opened(notes(policy=lambda caller: PARTY.any())) as plane:
        with pytest.raises(QueryFailed) as raised:
            await reader(plane, "kit.note").list()
    assert "a policy cannot follow references" in str(raised.value.__cause__)


async def test_models_in_two_stores_are_included_but_not_joined():
    placed = {
        "stores": {"other": {"url": "memory://"}},
        "aggregates": {"kit.note": {"log": {"store": "other"}}},
    }
    async with opened(model := notes(), **placed) as plane:
        await plane.append(model, "n", [Note("ann")], tenant="t", owner=OWNER)
        mine = reader(plane, model, reveal=True)
        assert "are in different stores" in await refusal(mine.list(PARTY.any()))
        assert "no reader may include it" in await refusal(mine.query(listed(include=["source"])))
        (row,) = await mine.query(listed(include=["party"]))
        assert row["refs"]["party"]["state"]["text"] == "Ann"


async def test_a_model_that_is_fixed_to_one_tenant_is_a_target_for_all():
    async with memory_plane(
        [parties, model := notes()], overrides={"wow": {"aggregates": {"kit.party": {"tenant": "t"}}}}
    ) as plane:
        await plane.append_all(parties, [row.commit("t") for row in ROWS[:2]])
        await plane.append(model, "n", [Note("ann")], tenant="u", owner=OWNER)
        await plane.append(model, "n", [Note("bob")], tenant="v", owner=OWNER)
        assert await reader(plane, model, tenant="u").count(PARTY.state.text == "Ann") == 1
        named = await reader(plane, parties, tenant="v").list(F.referrers(model, "party").any())
        assert [row.aggregate_id for row in named] == ["bob"]


async def test_a_target_in_another_space_is_as_one_that_is_missing():
    async with opened(model := notes()) as plane:
        place = {"tenant": "t", "owner": OWNER, "space": "north"}
        await plane.append(parties, "cy", [PartyBecame(Party())], **place)
        for id in ("ann", "cy", "", "x" * 600):
            await plane.append(model, f"of {id[:3]}", [Note(id)], **place)
        mine = reader(plane, model, space="north")
        assert [row.aggregate_id for row in await mine.list(PARTY.any())] == ["of cy"]
        included = await mine.list(include=["party"])
        assert [row.aggregate_id for row in included if row.refs["party"]] == ["of cy"]
        assert await reader(plane, model).count(PARTY.any()) == 2


async def test_an_id_that_earlier_code_marked_sensitive_is_still_not_followed(tmp_path):
    def plane_of(*marks):
        state = make_dataclass("Tip", [("party_id", Annotated[str, Ref("kit.party"), *marks])])
        tips = AggregateType("kit.tip", state=state, events=[state], evolve=lambda _, event: event)
        stores = {"main": {"url": f"sqlite:///{tmp_path}/tips.db"}}
        return QueryPlane(
            [parties, tips], settings=load_settings([], environ={}, overrides={"wow": {"stores": stores}})
        )

    async with plane_of(Sensitive()):
        pass
    async with plane_of() as plane:
        assert "is sensitive" in await refusal(reader(plane, "kit.tip").list(PARTY.any()))
        assert "is sensitive" in await refusal(reader(plane, "kit.tip").list(include=["party"]))


async def test_a_projection_keeps_an_included_target_whole_unless_it_names_paths_within_it():
    async with opened() as plane:
        projection = {
            "include": ["aggregateId", "refs.witnesses.state.text"],
            "exclude": ["refs.party.state"],
        }
        (row,) = await reader(plane).query(
            listed(F.id("a"), include=["party", "witnesses"], projection=projection)
        )
    assert row["refs"].pop("party").keys() >= {"aggregateId", "version"}
    assert row == {"aggregateId": "a", "refs": {"witnesses": [{"state": {"text": "Bob"}}, None]}}


async def test_a_cursor_through_a_reference_is_checked_as_any_other():
    async with opened() as plane:
        mine, sort = reader(plane), [PARTY.last_event_time.asc()]
        cursor = (await mine.cursor(sort=sort, size=1)).next_cursor
        text = urlsafe_b64decode(cursor + "==")
        forged = urlsafe_b64encode(text.replace(b",[", b",[999999999", 1)).decode()
        assert "invalid-cursor" in await refusal(mine.cursor(sort=sort, cursor=forged))
        assert "invalid-cursor" in await refusal(mine.cursor(sort=[F.last_event_time.asc()], cursor=cursor))


async def test_the_descriptor_says_what_each_reference_allows():
    async with opened() as plane:
        barred = {"attributes": {"barred": True}}
        references = {it.pop("name"): it for it in (await reader(plane, **barred).describe())["references"]}
        referrers = (await reader(plane, parties).describe())["referrers"]
    allowed = {"include": True, "filter": True, "sort": {"paged": True, "cursor": True}, "aggregate": True}
    refused = {
        "include": False,
        "filter": False,
        "sort": {"paged": False, "cursor": False},
        "aggregate": False,
    }
    assert references["party"] == {"target": "kit.party", "path": "state.party_id", "many": False, **allowed}
    assert references["holder"].items() >= {**refused, "many": True, "include": True, "filter": True}.items()
    assert references["informer"].items() >= refused.items()
    assert [it["reference"] for it in referrers] == [
        "party",
        "agent",
        "bank",
        "witnesses",
        "holder",
        "parent",
    ]


async def test_explain_shows_the_joins():
    query = listed(F.referrers(deals, "holder").any(PARTY.any()), sort=[F.refs.parent.state.text.asc()])
    async with opened() as plane:
        explained = await plane.api.trusted().snapshots(parties).explain(query)
    assert explained.query == (
        "select joining kit.deal (deleted = ?) joining kit.party (deleted = ?) where deleted = ? and any "
        "kit.deal that names it in state.shares.holder_id (any of kit.party[state.party_id] (true)) "
        "order by kit.party[state.parent_id].state.text, tenantId, aggregateId limit ?"
    )


async def test_explain_suggests_no_index_for_an_order_that_begins_in_another_model():
    async with opened() as plane:
        explain = plane.api.trusted().snapshots(deals).explain
        own, joined = F.state.number.asc(), PARTY.state.text.asc()
        assert "state.number" in (await explain(listed(sort=[own, joined]))).index
        assert (await explain(listed(sort=[joined, own]))).index is None


def test_a_reference_may_have_the_name_of_a_builder():
    assert F.refs.terms.any(F.version == 1) == F.refs["terms"].element_match(F.version == 1)
    assert F.refs.first.refs.last.any() == F["refs.first.refs.last"].element_match(F.match_all())
    assert F.refs.terms() == F["refs"].terms()


def test_referrers_are_no_filter_until_they_are_tested():
    referrers = F.referrers(deals, PARTY)
    assert referrers.any() == F.referrers("kit.deal", "party").any()
    for slip in (lambda: ~referrers, lambda: F.id("a") & referrers, lambda: PARTY.any(referrers)):
        with pytest.raises((TypeError, MalformedQuery), match=r"add \.any"):
            slip()
