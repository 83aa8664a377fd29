"""The shop that the tests of the routes read, and the ways to reach it."""

import asyncio
import json
import shutil
import sqlite3
import weakref
from contextlib import asynccontextmanager, closing, nullcontext
from dataclasses import dataclass, field
from decimal import Decimal
from tempfile import mkdtemp
from typing import Annotated, NamedTuple

import httpx
import uvicorn

from tests.gateway.shop import NOW, PHONE, PIN, Order, Placed, orders, until
from wowquery import AggregateType, Caller, Commit, Dataset, Sensitive
from wowquery.spi.store import Changes, Checkpoint
from wowquery.testing import memory_plane

QUERY = "/shop/order/snapshot/query"
LIST = {"kind": "list"}
STREAM = {"Accept": "text/event-stream"}


@dataclass(frozen=True)
class Note:
    text: str
    replies: list["Note"] = field(default_factory=list)
    secret: Annotated[str | None, Sensitive("confidential")] = None
    age: Annotated[int | None, Sensitive()] = None


@dataclass(frozen=True)
class Written:
    note: Note


@dataclass(frozen=True)
class Visit:
    id: int
    tenant: str
    owner: str | None
    note: str
    phone: Annotated[str, Sensitive()]


notes = AggregateType(
    "desk.note", state=Note, events=[Written], evolve=lambda _, event: event.note, expose_events=True
)


@notes.query(revealed=True)
def whole(note: Note, like: Note | None = None) -> Note:
    return note


visits = Dataset(
    "shop.visit", row=Visit, table="visits", store="legacy", identity="id", tenant="tenant", owner="owner"
)


def by_header(request):
    """`Authorization: {"tenant": "acme"}` is that caller."""
    given = request.headers.get("authorization")
    return given and Caller(**json.loads(given))


def signed(**caller):
    return {"Authorization": json.dumps(caller)}


ACME = signed(tenant="acme")


async def outrun_the_log(plane):
    """Leave the snapshots as a restore of the log would."""
    view = plane.container.repositories()[0].snapshots_beside_log.view
    before = await view.checkpoint()
    assert await view.advance(before, Checkpoint(9, "of a lost commit", before.epoch), Changes())


def client_of(app, headers=ACME, prefix=""):
    transport = httpx.ASGITransport(app)
    return httpx.AsyncClient(transport=transport, base_url=f"http://shop{prefix}", headers=headers)


def plane_of(query=None, **wow):
    return memory_plane([orders], clock=lambda: NOW, overrides={"wow": {"query": query or {}, **wow}})


async def place(plane, count):
    """Orders o0000, o0001 and so on, whose totals repeat."""
    placed = ([Placed(Order(total=Decimal(n % 7), phone=PHONE, pin=PIN))] for n in range(count))
    await plane.append_all(orders, (Commit(f"o{n:04}", each, tenant="acme") for n, each in enumerate(placed)))


@asynccontextmanager
async def shop(count=3, query=None, caller=by_header, **wow):
    async with plane_of(query, **wow) as plane, client_of(plane.asgi(caller=caller)) as client:
        await place(plane, count)
        yield plane, client


def whole_plane(rows, query=None):
    """With every kind of model. The dataset has these rows, in a file that lasts as long as the plane."""
    folder = mkdtemp()
    with closing(sqlite3.connect(f"{folder}/legacy.db", isolation_level=None)) as connection:
        connection.execute("CREATE TABLE visits (id INTEGER, tenant TEXT, owner TEXT, note TEXT, phone TEXT)")
        connection.executemany("INSERT INTO visits VALUES (?, ?, ?, ?, ?)", rows)
    wow = {"stores": {"legacy": {"url": f"sqlite:///{folder}/legacy.db"}}, "query": query or {}}
    plane = memory_plane([orders, notes, visits], clock=lambda: NOW, overrides={"wow": wow})
    weakref.finalize(plane, shutil.rmtree, folder)
    return plane


class Embedded(uvicorn.Server):
    def capture_signals(self):
        return nullcontext()


@asynccontextmanager
async def listening(app, headers=ACME):
    """uvicorn on this loop, so that a test can hold the store and close real sockets."""
    server = Embedded(uvicorn.Config(app, port=0, lifespan="off", log_config=None, access_log=False))
    serving = asyncio.create_task(server.serve())
    await until(lambda: server.started)
    port = server.servers[0].sockets[0].getsockname()[1]
    try:
        async with httpx.AsyncClient(
            base_url=f"http://127.0.0.1:{port}", headers=headers, trust_env=False, timeout=30
        ) as client:
            client.tasks = server.server_state.tasks
            yield client
    finally:
        server.should_exit = server.force_exit = True
        await serving


async def raw_request(client, method, path, body=None, headers=ACME):
    """A connection on which a request has been sent, and nothing read."""
    reader, writer = await asyncio.open_connection(client.base_url.host, client.base_url.port)
    content = b"" if body is None else json.dumps(body).encode()
    headers = {"Host": "shop", "Content-Type": "application/json", "Content-Length": len(content), **headers}
    lines = [f"{method} {path} HTTP/1.1", *(f"{name}: {value}" for name, value in headers.items()), "", ""]
    writer.write("\r\n".join(lines).encode() + content)
    return reader, writer


class Event(NamedTuple):
    name: str
    data: object
    id: str | None


def events_of(text):
    *blocks, rest = text.split("\n\n")
    assert rest == ""
    fields = [dict(line.split(": ", 1) for line in block.split("\n")) for block in blocks]
    return [Event(each["event"], json.loads(each["data"]), each.get("id")) for each in fields]


def ids(events):
    return [event.data["aggregateId"] for event in events if event.name == "row"]


def refusal(response):
    """Its status, its code and its violations' codes, once it is seen to be a proper problem."""
    problem = response.json()
    assert response.headers["content-type"] == "application/problem+json"
    assert response.headers["cache-control"] == "no-store"
    assert problem["type"] == f"urn:wow:error:{problem['code']}"
    assert problem["status"] == response.status_code
    assert problem["title"]
    assert problem["detail"]
    assert ("retry-after" in response.headers) == (response.status_code in (409, 429, 503))
    return response.status_code, problem["code"], *(each["code"] for each in problem["violations"])
