"""The queries that `wowquery demo` shows. Each step's docstring and code are printed as they stand here."""

from collections.abc import Awaitable, Callable
from typing import Any, TypeAlias

from wowquery.api import QueryApi, SnapshotReader
from wowquery.demo.customers import customers
from wowquery.demo.orders import Order, orders
from wowquery.demo.spending import spending
from wowquery.language.builder import F
from wowquery.model.caller import Caller

Shop: TypeAlias = SnapshotReader[Order]
Step: TypeAlias = Callable[[QueryApi, Shop], Awaitable[Any]]


def reader(api: QueryApi) -> Shop:
    """The reader of the tenant acme's orders, which each step is given."""
    return api.of(Caller(tenant="acme")).snapshots(orders)


async def _filter_and_sort(api: QueryApi, acme: Shop) -> Any:
    """Filter and sort: the largest orders that are paid and not yet shipped"""
    paid = (F.state.status == "PAID") & (F.state.total >= 100)
    return await acme.list(paid, sort=[F.state.total.desc()], limit=3)


async def _page(api: QueryApi, acme: Shop) -> Any:
    """A page, with its total"""
    return await acme.paged(sort=[F.first_event_time.desc()], page=2, size=3)


async def _count(api: QueryApi, acme: Shop) -> Any:
    """A count: the orders with a kettle in them"""
    return await acme.count(F.state.lines.element_match(F.product == "kettle"))


async def _grouping(api: QueryApi, acme: Shop) -> Any:
    """A grouping, in which decimals sum exactly"""
    return await acme.aggregate(
        group_by=[F.state.status.terms("status")],
        metrics=[F.count("orders"), F.state.total.sum("value")],
    )


async def _masking(api: QueryApi, acme: Shop) -> Any:
    """A field marked Sensitive(keep_suffix=4) is masked in every answer"""
    return [it.state.phone for it in await acme.list(limit=3)]


async def _scope(api: QueryApi, acme: Shop) -> Any:
    """A caller sees its own tenant, whatever the filter asks for"""
    globex = api.of(Caller(tenant="globex")).snapshots(orders)
    theirs = F.tenant_id == "globex"
    return {"globex": await globex.count(theirs), "acme": await acme.count(theirs)}


async def _look_back(api: QueryApi, acme: Shop) -> Any:
    """A look back: one order on the day that it was placed, and now"""
    then = await acme.get("order-1", at="2025-01-06T12:00:00Z")
    return [then, await acme.get("order-1")]


async def _reference(api: QueryApi, acme: Shop) -> Any:
    """Through a reference: the open orders from Peru, by the customer's name"""
    customer = F.refs.customer.state
    wanted = (F.state.status == "OPEN") & (customer.country == "Peru")
    by_name = [customer.name.asc()]
    return await acme.list(wanted, sort=by_name, include=["customer"], limit=3)


async def _referrers(api: QueryApi, acme: Shop) -> Any:
    """Back along a reference: the customers who cancelled a large order"""
    buyers = api.of(Caller(tenant="acme")).snapshots(customers)
    cancelled = (F.state.status == "CANCELLED") & (F.state.total >= 250)
    found = await buyers.list(F.referrers(orders, "customer").any(cancelled))
    return [it.state.name for it in found]


async def _projection(api: QueryApi, acme: Shop) -> Any:
    """A projection, with a row for each customer: those who have paid the most"""
    spent = api.of(Caller(tenant="acme")).snapshots(spending)
    return await spent.list(sort=[F.state.total.desc()], include=["customer"], limit=3)


STEPS: tuple[Step, ...] = (
    _filter_and_sort,
    _page,
    _count,
    _grouping,
    _masking,
    _scope,
    _look_back,
    _reference,
    _referrers,
    _projection,
)
