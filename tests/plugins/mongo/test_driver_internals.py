"""The private parts of PyMongo and Motor that the store relies on. These tests fail when one moves."""

import pytest
from motor.motor_asyncio import AsyncIOMotorClient
from pymongo import AsyncMongoClient

from wowquery_mongo.connection import SessionTag
from wowquery_mongo.drivers import drop_connections, forget_transaction, maybe_await, motor_threads


@pytest.fixture(params=[AsyncMongoClient, AsyncIOMotorClient])
async def client(request, mongo_url):
    client = request.param(mongo_url)
    await client.admin.command("ping")
    yield client
    await maybe_await(client.close())


async def test_idle_connections_are_dropped_and_the_client_goes_on(client):
    before = (await client.admin.command("hello"))["connectionId"]
    assert (await client.admin.command("hello"))["connectionId"] == before
    await drop_connections(client)
    assert (await client.admin.command("hello"))["connectionId"] != before


async def test_a_transaction_can_be_forgotten(client):
    async with await maybe_await(client.start_session()) as session:
        await maybe_await(session.start_transaction())
        await forget_transaction(session)
        assert not session.in_transaction


async def test_the_server_sees_a_sessions_tag_until_it_is_removed(client):
    async def is_tagged():
        own = [{"$currentOp": {}}, {"$match": {"command.comment": "tagged"}}]
        cursor = await maybe_await(client.admin.aggregate(own, session=session, comment="tagged"))
        [operation] = await cursor.to_list(None)
        return tag.matches(operation["lsid"]["id"])

    tag = SessionTag("shop", "wow_")
    async with await maybe_await(client.start_session()) as session:
        tag.add_to(session)
        assert await is_tagged()
        tag.remove_from(session)
        assert not await is_tagged()


def test_motor_says_how_many_threads_it_has():
    assert motor_threads() > 0
