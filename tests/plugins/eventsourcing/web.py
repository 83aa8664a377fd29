"""A WSGI application that places an order, and answers with how many its shop has."""

import os

from tests.plugins.eventsourcing.shop import Order, Shop
from wowquery import Caller, QueryPlane
from wowquery_eventsourcing import follow

shop = Shop()
orders = follow(shop, Order, name="shop.order", tenant=lambda order: order.shop)
plane = QueryPlane([orders]).blocking()
# With --preload this opens the plane before the fork, which is the harder case.
plane.api.trusted().strong().snapshots(orders).count()


def application(environ, start_response):
    tenant = environ["PATH_INFO"][1:]
    if environ["REQUEST_METHOD"] == "POST":
        shop.place(tenant)
    count = plane.api.of(Caller(tenant=tenant)).strong().snapshots(orders).count()
    start_response("200 OK", [])
    return [f"{os.getpid()} {count}".encode()]
