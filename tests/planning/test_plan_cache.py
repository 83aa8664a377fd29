"""A repeated shape gets the plan, the values and the refusals that planning it anew would give."""

import gc
import weakref
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec import structs

from tests.gateway.shop import Order, Placed, ids, order_type, shop
from wowquery import Caller, F, Forbidden, InvalidQuery, MalformedQuery, WowError
from wowquery.language.parsing import parse_query, to_document
from wowquery.language.queries import (
    AggregateQuery,
    CountQuery,
    ListQuery,
    PagedQuery,
    Pagination,
    Projection,
)
from wowquery.planning import plan_cache
from wowquery.planning.context import PlanContext
from wowquery.planning.plan_cache import PlanCache
from wowquery.planning.planner import CountPlan, RowsPlan, plan
from wowquery.testing import memory_plane
from wowquery.testing.kit.deals import deals, parties
from wowquery.testing.kit.generators.examples import seeded
from wowquery.testing.kit.generators.queries import QueryGenerator, queries
from wowquery.testing.kit.generators.states import state_generators
from wowquery.testing.kit.specimens import specimens

NOW = datetime(2026, 3, 1, tzinfo=UTC)
CALLERS = [
    None,
    Caller(tenant="a"),
    Caller(tenant="b", reveal=True),
    Caller(tenant="a", owner="x"),
    Caller(tenant="b", owner="y", unowned=True, space="s"),
    Caller(tenant="a", unowned=True, attributes={"above": 2.5}),
    Caller(tenant="b", attributes={"above": 7}),
]
ODD_OPERANDS = [None, "", 2.5, 10**30, True, "2026-01-01T00:00:00Z", Decimal("0.1")]


def policy(caller):
    return F.state.number > caller.attributes["above"] if caller.attributes else F.match_all()


@pytest.fixture
async def gateway():
    async with memory_plane([specimens, parties, deals]) as plane:
        yield plane.gateway


def access_of(gateway, caller):
    return gateway.trusted_access() if caller is None else gateway.caller_access(caller)


def anew(query, rules, access, now):
    context = PlanContext(rules, access, now)
    return plan(query, context), context


def result(planner, *arguments):
    """All that a store and the gateway get from planning."""
    try:
        planned, context = planner(*arguments)
    except WowError as error:
        return type(error), str(error)
    if isinstance(planned, RowsPlan):
        statements = planned.select, planned.total, planned.max_rows, planned.overflow, planned.includes
    elif isinstance(planned, CountPlan):
        statements = planned
    else:
        statements = planned.grouping, planned.widened, [it.span for it in planned.dates], planned.aliases
    left = context.own_filter, context.relative_times, context.joined, context.included, context.rules
    return statements, repr(context.values), left


def with_other_operands(document, pick):
    if isinstance(document, list):
        return [with_other_operands(each, pick) for each in document]
    if not isinstance(document, dict):
        return document
    changed = {name: with_other_operands(value, pick) for name, value in document.items()}
    for name in ("value", "lowerBound", "upperBound") if "field" in document else ():
        if name in document:
            changed[name] = pick(document[name])
    if "values" in document:
        changed["values"] = [pick(each) for each in document["values"]][: 1 if pick(2) == 1 else 2]
    if "index" in document:
        changed["index"] = pick(document["index"])
    return changed


def test_generated_queries_with_other_operands_and_callers_are_planned_as_if_anew(gateway, monkeypatch):
    rules = replace(gateway.target(specimens, "snapshot").rules, policy=policy, owned=True)
    planned, asked = [], []
    monkeypatch.setattr(plan_cache, "plan", lambda *arguments: planned.append(1) or plan(*arguments))

    @seeded(25)
    @given(st.randoms(use_true_random=True).flatmap(state_generators))
    def agrees(generator):
        random, cache = generator.random, PlanCache()

        def pick(operand):
            pool = next((each for each in generator.pools.values() if operand in each), [operand, 1, 3])
            return random.choice(ODD_OPERANDS if random.random() < 0.08 else pool)

        for document in queries(QueryGenerator(generator)):
            callers = random.sample(CALLERS, 2)
            for _ in range(12):
                try:
                    query = parse_query(with_other_operands(document, pick))
                except MalformedQuery:
                    continue
                arguments = query, rules, access_of(gateway, random.choice(callers)), NOW
                asked.append(1)
                assert result(cache.plan, *arguments) == result(anew, *arguments), to_document(query)

    agrees()
    assert len(planned) < len(asked) * 0.6


SHARED = F.state.number == 1
MONTHS = [F.state.at.date_histogram("month", time_zone="Europe/Oslo")]


def by_month(year, *more):
    within = F.state.at.between(datetime(year, 1, 1, tzinfo=UTC), datetime(year, 6, 1, tzinfo=UTC))
    return AggregateQuery(filter=within, group_by=tuple(MONTHS), metrics=(F.count("n"), *more))


def summed(constant):
    return AggregateQuery(metrics=((F.state.number * constant).sum("s"),))


@pytest.mark.parametrize(
    ("model", "alike"),
    [
        (specimens, [ListQuery(SHARED | SHARED), ListQuery((F.state.number == 2) | (F.state.number == 3))]),
        (specimens, [ListQuery(limit=limit) for limit in (1, True, 1.0, 2, 5000)]),
        (specimens, [PagedQuery(pagination=Pagination(index, 10)) for index in (1, 2, 3, 0, 10**6, 2.0)]),
        (specimens, [CountQuery(F.state.number.in_(range(size))) for size in (2, 1, 3, 5000)]),
        (specimens, [CountQuery(F.state.number.between(*ends)) for ends in ((1, 2), (1, -1e30), (1e30, 2))]),
        (specimens, [CountQuery(SHARED | (F.state.number == other)) for other in (2, 1, 2.5, 3)]),
        (specimens, [CountQuery(F.state.mixed == value) for value in (1, "1", 1.5, True)]),
        (specimens, [CountQuery(F.state.at.today(zone)) for zone in ("UTC", "Asia/Tokyo")]),
        (specimens, [CountQuery(F.state.at.before_now()), CountQuery(F.state.at.before_now("PT1H"))]),
        (specimens, [CountQuery(F.search(text)) for text in ("a b", "c", "!")]),
        (specimens, [summed(constant) for constant in (1, 1.0, Decimal("1.00"), 2)]),
        (specimens, [by_month(year) for year in (2020, 2024)]),
        (
            specimens,
            [by_month(year, F.metric_ref("n").previous(along="month").derived("p")) for year in (2020, 2024)],
        ),
        (deals, [ListQuery(F.refs.party.state.text == text, include=("informer",)) for text in "ab"]),
        (parties, [CountQuery(F.referrers(deals, "party").any(F.state.number.in_([n]))) for n in (1, 2.5)]),
    ],
)
def test_queries_that_look_alike_keep_their_own_plans(gateway, model, alike):
    cache, rules = PlanCache(), gateway.target(model, "snapshot").rules
    for days, caller in enumerate([*CALLERS, *CALLERS]):
        for query in alike:
            arguments = query, rules, access_of(gateway, caller), NOW + timedelta(days)
            assert result(cache.plan, *arguments) == result(anew, *arguments)


def test_a_repeat_in_another_tenant_shares_the_plan_and_binds_its_own_values(gateway):
    cache, rules = PlanCache(), gateway.target(specimens, "snapshot").rules
    (first, _), (second, context) = (
        cache.plan(
            ListQuery(F.state.text == text, limit=5), rules, access_of(gateway, Caller(tenant=tenant)), NOW
        )
        for text, tenant in (("x", "a"), ("y", "b"))
    )
    assert first is second
    assert context.values == ["y", "b", False, 5]


def test_a_plan_is_not_shared_with_a_smaller_budget_or_fewer_models(gateway):
    cache, rules, access = PlanCache(), gateway.target(deals, "snapshot").rules, gateway.trusted_access()
    query = ListQuery(F.refs.party.state.text.contains("a"))
    cache.plan(query, rules, access, NOW)
    for narrower in (
        structs.replace(access, budget=replace(access.budget, allow_expensive_operators=False)),
        structs.replace(access, models=frozenset([deals.name])),
    ):
        with pytest.raises(InvalidQuery):
            cache.plan(query, rules, narrower, NOW)


def test_the_cache_is_bounded(gateway, monkeypatch):
    monkeypatch.setattr(plan_cache, "MAX_BYTES", 1_000_000)
    cache, rules, access = PlanCache(), gateway.target(specimens, "snapshot").rules, gateway.trusted_access()
    first, _ = cache.plan(ListQuery(), rules, access, NOW)
    assert cache.plan(ListQuery(), rules, access, NOW)[0] is first
    for limit in range(1, 1000):
        cache.plan(ListQuery(limit=limit), rules, access, NOW)
    assert cache.plan(ListQuery(), rules, access, NOW)[0] is not first


async def test_a_wide_projection_counts_towards_the_size_of_a_plan(monkeypatch):
    monkeypatch.setattr(plan_cache, "MAX_BYTES", 1_000_000)
    async with shop() as plane:
        rules, access = plane.gateway.target("shop.order", "snapshot").rules, plane.gateway.trusted_access()
    cache = PlanCache()
    wide = ListQuery(projection=Projection(tuple(f"state.labels.{n}" for n in range(100))))
    plans = [cache.plan(query, rules, access, NOW)[0] for query in (ListQuery(), wide) * 2]
    assert (plans[0] is plans[2], plans[1] is plans[3]) == (True, False)


def test_the_cache_keeps_no_operand_and_no_caller(gateway):
    class Text(str): ...

    class Claims: ...

    cache, rules = PlanCache(), gateway.target(specimens, "snapshot").rules
    text, claims = Text("secret"), Claims()
    kept = weakref.ref(text), weakref.ref(claims)
    where = (F.state.text == text) | F.state.text.in_([text]) | F.state.text.between(text, text)
    access = gateway.caller_access(Caller(tenant="a", attributes={"claims": claims}))
    for query in ListQuery(where), AggregateQuery(filter=where, metrics=(F.count("n", filter=where),)):
        cache.plan(query, rules, access, NOW)
    del text, claims, where, access, query
    gc.collect()
    assert [each() for each in kept] == [None, None]


async def test_a_policy_decides_on_every_call_of_one_shape():
    allowed = ["aaa"]

    def pins(_):
        if not allowed:
            raise Forbidden("no more")
        return F.aggregate_id.in_(allowed)

    async with shop(model=order_type(policy=pins)) as plane:
        for id in ("aaa", "bbb"):
            await plane.append("shop.order", id, [Placed(Order())])
        reader = plane.api.of(Caller()).snapshots("shop.order")
        for now in (["aaa"], ["bbb"], ["aaa", "bbb"], ["aaa"]):
            allowed[:] = now
            assert ids(await reader.list()) == now
        allowed.clear()
        with pytest.raises(Forbidden):
            await reader.list()
