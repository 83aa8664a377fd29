"""The route of named queries."""

from wowquery.handlers.arguments import json_arguments
from wowquery.http.responses import Response, uncached_json
from wowquery.http.routing import RouteRequest
from wowquery.language.parsing.faults import ParseFaults
from wowquery.language.parsing.text import parse_json


async def ask(exchange: RouteRequest) -> Response:
    served, access = exchange.admit()
    reject, segments = exchange.parameters.text("reject"), exchange.segments
    try:
        args = json_arguments(parse_json(exchange.body)) if exchange.body.strip() else None
    except ParseFaults as faults:
        raise faults.error() from None
    question = exchange.site.named_queries.prepare(
        served.name, segments["id"], segments["name"], args, access
    )
    return uncached_json(await question.json(reject))
