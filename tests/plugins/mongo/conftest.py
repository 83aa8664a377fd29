"""Fixtures for the MongoDB servers that are not a plain replica set."""

import pytest

from tests.servers.mongo import UNSYNCED, Standalone, sharded_cluster


@pytest.fixture(scope="module")
def standalone(real_server):
    with Standalone(*UNSYNCED) as server:
        yield server


@pytest.fixture(scope="module")
def router(real_server):
    with sharded_cluster() as server:
        yield server
