"""A Django site on `eventsourcing-django` that checks how it is followed. Its argument is a database's URL.

It is a program of its own, since Django's settings are those of the whole process.
"""

import asyncio
import sys
from urllib.parse import urlsplit

import django
import psycopg
import pytest
from django.conf import settings
from django.core.management import call_command
from django.db import connections, router, transaction

from tests.plugins.eventsourcing.oracle import (
    add_line,
    assert_connects_again,
    followed,
    in_repository,
    orders_of,
    plane_of,
)
from tests.plugins.eventsourcing.shop import Order, Shop
from tests.servers.postgres import execute
from wowquery import ModelError

URL = urlsplit(sys.argv[1])
ON_POSTGRES = URL.scheme == "postgresql"


class Warehouse(Shop):
    """Another application, whose events are in the same table."""


class ToLaggingReplica:
    def db_for_read(self, model, **hints):
        return "memory"

    def db_for_write(self, model, **hints):
        return "events"


def configure():
    sqlite = {"ENGINE": "django.db.backends.sqlite3"}
    events = {**sqlite, "NAME": URL.path[1:]}
    if ON_POSTGRES:
        address = {"HOST": URL.hostname, "PORT": URL.port, "USER": URL.username, "PASSWORD": URL.password}
        events |= {"ENGINE": "django.db.backends.postgresql", **address}
    databases = {
        "default": {},
        "events": events,
        "manual": {**events, "AUTOCOMMIT": False},
        "memory": {**sqlite, "NAME": ":memory:"},
        "shared": {**sqlite, "NAME": "file:events?mode=memory&cache=shared"},
    }
    settings.configure(DATABASES=databases, INSTALLED_APPS=["eventsourcing_django"])
    django.setup()
    for alias in ("events", "shared"):
        call_command("migrate", database=alias, verbosity=0)


def on(alias, cls=Shop):
    return cls({"PERSISTENCE_MODULE": "eventsourcing_django", "DJANGO_DB_ALIAS": alias})


def check_only_committed_events_of_its_own_are_seen(shop, seen):
    other = on("events", Warehouse)
    first = shop.place("x", "ann", "1.50")
    other.place("other", "eve", "9")
    add_line(shop, first)
    committed = in_repository(shop, first)
    assert seen() == committed
    with transaction.atomic("events"):
        shop.place("x", "ann", "2")
        assert seen() == committed
        transaction.set_rollback(True, "events")
    with transaction.atomic("events"):
        second = shop.place("y", "bob", "3")
        assert seen() == committed
    assert seen() == in_repository(shop, first, second)


def check_a_late_commit_is_found(shop, seen):
    before, late = seen(), Order("x", "ann", [], "555")
    event = shop.mapper.to_stored_event(late.collect_events()[0])
    shop.recorder._lock_table = (other := on("events", Warehouse)).recorder._lock_table = lambda: None
    columns = "originator_id, originator_version, topic, state, application_name"
    with psycopg.connect(URL.geturl()) as slow:
        other.place()
        slow.execute(
            f"INSERT INTO stored_events ({columns}) VALUES (%s, %s, %s, %s, 'Shop')", [*vars(event).values()]
        )
        other.place()
        prompt = shop.place()
        assert seen() == seen() == before | in_repository(shop, prompt)
    assert seen() == before | in_repository(shop, prompt, late)


async def seen_on_a_loop(shop):
    """Django refuses any query on the loop's thread."""
    async with plane_of(orders := orders_of(shop)) as plane:
        rows = await followed(plane, orders)
        if ON_POSTGRES:
            waiting = "SELECT FROM pg_stat_activity WHERE datname = current_database() AND state ~ 'in trans'"
            assert not execute(URL.geturl(), waiting)
        return rows


def main():
    configure()
    shop = on("events")
    with asyncio.Runner() as runner:
        runner.run((plane := plane_of(orders := orders_of(shop))).open())

        def seen():
            return runner.run(followed(plane, orders))

        check_only_committed_events_of_its_own_are_seen(shop, seen)
        if ON_POSTGRES:
            check_a_late_commit_is_found(shop, seen)
            connections.close_all()
            runner.run(assert_connects_again(plane, orders, URL.geturl()))
        everything = seen()
        runner.run(plane.close())

        assert runner.run(seen_on_a_loop(on("manual"))) == everything
        in_memory = on("shared")
        order = in_memory.place("x", "ann", "1")
        assert runner.run(seen_on_a_loop(in_memory)) == in_repository(in_memory, order)
        with pytest.raises(ModelError, match="in memory, where each thread has another"):
            runner.run(seen_on_a_loop(on("memory")))
        router.routers = [ToLaggingReplica()]
        routed = on("events")
        routed.recorder.using = None
        assert runner.run(seen_on_a_loop(routed)) == everything


if __name__ == "__main__":
    main()
