"""The routes of one aggregate."""

from wowquery.errors import AggregateNotFound
from wowquery.gateway.aggregate_read import AggregateRead
from wowquery.http.responses import Response, json_with_etag, uncached_json
from wowquery.http.routing import RouteRequest

_ABSENT = "there is no such aggregate, or it had no state at that point"
"""The same for one that is hidden."""


async def state(exchange: RouteRequest) -> Response:
    aggregate, given = _aggregate(exchange), exchange.parameters
    answer = await aggregate.get(
        given.number("version", 1), given.instant("at"), given.number("minVersion", 1)
    )
    if answer is None:
        raise AggregateNotFound(_ABSENT)
    return json_with_etag(answer.json(), exchange.headers.get("If-None-Match"))


async def trace(exchange: RouteRequest) -> Response:
    aggregate, given = _aggregate(exchange), exchange.parameters
    found = await aggregate.history(
        given.number("from", 1) or 1, given.number("to", 1), given.number("limit", 0)
    )
    if found is None:
        raise AggregateNotFound(_ABSENT)
    return uncached_json(found.json(), found.truncated)


def _aggregate(exchange: RouteRequest) -> AggregateRead:
    served, access = exchange.admit()
    return exchange.site.gateway.read_aggregate(served.name, exchange.segments["id"], access)
