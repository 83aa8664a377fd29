"""Every route, tried by a caller who must not get another's data or a sensitive value."""

import pytest

from tests.catalog.entries import save, where
from tests.gateway.shop import PHONE, PIN, Order, PhoneChanged, Placed, orders
from tests.http.shop import (
    LIST,
    STREAM,
    Note,
    Written,
    by_header,
    client_of,
    notes,
    shop,
    signed,
    whole_plane,
)
from wowquery.http import console
from wowquery.http.routes.table import ROUTES

SCOPES = {"mine": ("acme", "ann"), "neighbour": ("acme", "bob"), "foreigner": ("rival", "ann")}
SECRETS = PHONE, PIN, "neighbour", "foreigner", "rival", "bob"
MODELS = {
    "snapshot": ["shop/order", "desk/note"],
    "events": ["shop/order", "desk/note"],
    "dataset": ["shop/visit"],
}


def queries(telling):
    """`telling` is a field whose value says whose record it is."""
    everyone = {
        "op": "or",
        "operands": [{"op": "match-all"}, {"op": "eq", "field": telling, "value": "foreigner"}],
    }
    counted = {"metrics": [{"type": "count", "alias": "n"}]}
    bodies = [{"kind": kind, "filter": everyone} for kind in ("single", "list", "paged", "cursor", "count")]
    bodies += [{"kind": "single", "filter": {"op": "eq", "field": telling, "value": name}} for name in SCOPES]
    for path in (telling, "phone", "state.phone", "state.secret"):
        bodies += [
            {"kind": "aggregate", "groupBy": [{"type": "terms", "alias": "key", "field": path}], **counted},
            {**LIST, "projection": {"include": [path]}},
            {"kind": "cursor", "size": 1, "sort": [{"field": path}]},
        ]
    return [*({"json": body} for body in bodies), {"json": LIST, "headers": STREAM}]


def parameters(*each):
    return [{"params": given} for given in ("", *each)]


# The requests to make, and text that one of the answers must have, to show that the route was reached.
ATTEMPTS = {
    ("POST", "/{model}/snapshot/query"): (queries("aggregateId"), "mine"),
    ("POST", "/{model}/events/query"): (queries("aggregateId"), "mine"),
    ("POST", "/wow/dataset/{model}/query"): (queries("note"), "mine"),
    ("POST", "/{model}/snapshot/watch"): (queries("aggregateId"), "mine"),
    ("POST", "/{model}/events/watch"): (queries("aggregateId"), "mine"),
    ("POST", "/wow/dataset/{model}/watch"): (queries("note"), "no log to watch"),
    ("POST", "/{model}/snapshot/explain"): (queries("aggregateId"), "scans"),
    ("POST", "/{model}/events/explain"): (queries("aggregateId"), "scans"),
    ("POST", "/wow/dataset/{model}/explain"): (queries("note"), "scans"),
    ("GET", "/{model}/snapshot/query"): (parameters(), "fields"),
    ("GET", "/{model}/events/query"): (parameters(), "fields"),
    ("GET", "/wow/dataset/{model}/query"): (parameters(), "fields"),
    ("GET", "/{model}/{id}/state"): (
        parameters("version=1", "at=2030-01-01T00:00:00Z", "minVersion=9"),
        "mine",
    ),
    ("GET", "/{model}/{id}/state/trace"): (parameters("from=2", "limit=1"), "mine"),
    ("POST", "/{model}/{id}/ask/{name}"): ([{}, {"json": {}}, {"json": {"like": {"text": "x"}}}], "mine"),
    ("POST", "/wow/catalog/{catalog}/{entry}"): (
        [{}, *({"json": {"entities": [{"v": name}], "onError": "continue"}} for name in SCOPES)],
        "mine",
    ),
    ("GET", "/wow/catalog"): (parameters(), "shop.order"),
    ("GET", "/wow/dataset"): (parameters(), "shop.visit"),
    ("GET", "/wow/openapi"): (parameters(), "shop.order"),
}
each_route = pytest.mark.parametrize("route", ROUTES, ids=lambda route: f"{route.method} {route.path}")


ENTRIES = {
    "rows": ("select", "shop.order", "snapshot", "aggregateId"),
    "commits": ("describe", "desk.note", "events", "aggregateId"),
    "visits": ("describe", "shop.visit", "snapshot", "note"),
    "exists": ("ask", "shop.order", "snapshot", "aggregateId"),
}


@pytest.fixture(autouse=True)
def catalog(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for id, (type, model, records, telling) in ENTRIES.items():
        save(id, where(telling), type=type, model=model, records=records)


async def answers(route, headers, scopes=SCOPES):
    rows = [(n, *scopes[name], name, PHONE) for n, name in enumerate(scopes)]
    hold = {"stream": {"max-hold": "1ms"}} if route.path.endswith("/watch") else {}
    plane = whole_plane(rows, {"state": {"min-version-wait": "1ms"}, "allow-cross-tenant": True, **hold})
    async with plane, client_of(plane.asgi(caller=by_header), headers) as client:
        for name, (tenant, owner) in scopes.items():
            scope = {"tenant": tenant, "owner": owner}
            await plane.append(orders, name, [Placed(Order(note=name, phone=PHONE, pin=PIN))], **scope)
            await plane.append(orders, name, [PhoneChanged(PHONE)], **scope)
            await plane.append(notes, name, [Written(Note(name, [Note(name, secret=PIN)]))], **scope)
        paths = [
            route.path.format(model=model, id=id, name="whole", catalog="sales", entry=entry)
            for model in MODELS.get(route.kind, [""])
            for id in SCOPES
            for entry in ENTRIES
        ]
        attempts, _ = ATTEMPTS[route.method, route.path]
        return [
            await client.request(route.method, path, **attempt)
            for path in dict.fromkeys(paths)
            for attempt in attempts
        ]


def test_every_route_is_tried():
    assert {(route.method, route.path) for route in ROUTES} == ATTEMPTS.keys()


@each_route
@pytest.mark.parametrize("unowned", [False, True])
async def test_a_caller_gets_nothing_of_others_and_no_sensitive_value(route, unowned):
    ann = signed(tenant="acme", owner="ann", unowned=unowned)
    given = await answers(route, ann)
    alone = await answers(route, ann, {"mine": SCOPES["mine"]})
    reached = [each for each in given if each.is_success or route.path == "/wow/dataset/{model}/watch"]
    assert any(ATTEMPTS[route.method, route.path][1] in each.text for each in reached)
    assert not [(secret, each.text) for each in given for secret in SECRETS if secret in each.text]
    assert [(each.status_code, each.text) for each in given] == [
        (each.status_code, each.text) for each in alone
    ]


@each_route
@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Wow-Tenant": "acme"}, 401),
        (signed(owner="ann") | {"Wow-Tenant": "acme"}, 403),
        (signed(tenant="acme") | {"Wow-Tenant": "rival"}, 403),
        (signed(tenant="acme") | {"Wow-Scope": "tenant=*"}, 403),
    ],
    ids=["stranger", "no tenant", "claimed tenant", "claimed scope"],
)
async def test_no_route_answers_without_an_authenticated_scope(route, headers, status):
    assert {each.status_code for each in await answers(route, headers)} == {status}


@pytest.mark.parametrize("path", [*console.console_responses(), "/wow/health"])
async def test_a_route_that_needs_no_caller_tells_nothing_of_the_models_or_their_records(path):
    async with shop(http={"console": {"enabled": True}}) as (plane, mine):
        stranger = await client_of(plane.asgi(caller=by_header, models=[]), {}).get(path)
        known = await mine.get(path)
    assert known.status_code in (200, 307)
    assert (stranger.status_code, stranger.text) == (known.status_code, known.text)
    assert not [secret for secret in (PHONE, PIN, "acme", "shop.order", "o0000") if secret in known.text]
