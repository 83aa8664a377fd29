"""The route of named queries."""

from wowquery.handlers.arguments import json_arguments
from wowquery.http.exchange import Exchange
from wowquery.http.replies import Reply, unkept
from wowquery.language.parsing.faults import Faults
from wowquery.language.parsing.text import decode


async def ask(exchange: Exchange) -> Reply:
    served, access = exchange.admit()
    reject, segments = exchange.parameters.text("reject"), exchange.segments
    try:
        args = json_arguments(decode(exchange.body)) if exchange.body.strip() else None
    except Faults as faults:
        raise faults.error() from None
    question = exchange.site.asker.question(served.name, segments["id"], segments["name"], args, access)
    return unkept(await question.json(reject))
