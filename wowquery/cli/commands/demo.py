"""`wowquery demo`: shows a tour of queries on the sample shop of `wowquery.demo`, or serves that shop."""

import asyncio
import secrets
from typing import TYPE_CHECKING, Annotated

import typer

from wowquery.cli.commands.serve import LOOPBACK, Port, run_server
from wowquery.cli.output import print_message, write
from wowquery.demo.shop import TENANTS, open_shop
from wowquery.model.caller import Caller

if TYPE_CHECKING:
    from starlette.requests import Request

_CURL = """\
curl {url}/shop/order/snapshot/query \\
  -H 'Authorization: {authorization}' -H 'Content-Type: application/json' \\
  -d '{{"kind": "list", "filter": {{"op": "eq", "field": "state.status", "value": "PAID"}}, "limit": 2}}'
"""


def demo(
    serve: Annotated[bool, typer.Option("--serve", help="Serve the shop over HTTP instead.")] = False,
    port: Port = 8000,
) -> None:
    """Fill a small shop in a temporary file, and show some queries with their answers."""
    if serve:
        _serve(port)
    else:
        asyncio.run(_tour())


async def _tour() -> None:
    from wowquery.cli.display.tour import show_tour

    async with open_shop() as plane:
        await show_tour(plane)


def _serve(port: int) -> None:
    """Serve the shop to whoever has a random token, which is printed."""
    token = secrets.token_hex(12)
    authorization = f"Bearer {token}"
    callers = {authorization: Caller(tenant=TENANTS[0], subject="demo")}

    def caller(request: "Request") -> Caller | None:
        return callers.get(request.headers.get("authorization", ""))

    def announce(url: str) -> None:
        print_message(
            f"Serving the shop at {url}. Stop with Ctrl-C. These read it as the tenant {TENANTS[0]}:\n"
        )
        write(f"{url}/wow/console#token={token}\n\n".encode())
        write(_CURL.format(url=url, authorization=authorization).encode())

    run_server(open_shop(), caller, LOOPBACK, port, announce)
