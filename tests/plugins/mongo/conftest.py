import pytest

from tests.servers.mongo import Standalone, sharded_cluster


@pytest.fixture(scope="module")
def standalone(real_server):
    with Standalone() as server:
        yield server


@pytest.fixture(scope="module")
def router(real_server):
    with sharded_cluster() as server:
        yield server
