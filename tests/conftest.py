import gc
import os
import threading
from collections import Counter

import pytest
from hypothesis import HealthCheck, settings

from tests.servers import mongo
from tests.servers.postgres import PostgresServer, fresh_database

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("seeded")

# By default the garbage collector takes a fifth of the suite's time.
gc.set_threshold(20_000)


def pytest_collection_finish():
    gc.freeze()


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Marks the tests that need a server, and puts the files that have most slow tests first.

    The quick files then fill the time in which the last slow ones run.
    """
    for item in items:
        if "real_server" in item.fixturenames:
            item.add_marker(pytest.mark.server)
    slow = Counter(
        it.path for it in items if it.get_closest_marker("server") or it.get_closest_marker("slow")
    )
    items.sort(key=lambda item: -slow[item.path])


@pytest.fixture(autouse=True)
def no_settings_from_the_shell(monkeypatch):
    for name in [name for name in os.environ if name.startswith("WOW_")]:
        monkeypatch.delenv(name)


@pytest.fixture
def new_threads():
    """Gives the names of the threads that began during the test and still run.

    Those of earlier tests are left out, since one may end at any moment.
    """
    before = set(threading.enumerate())
    return lambda: [thread.name for thread in threading.enumerate() if thread not in before]


@pytest.fixture(scope="session")
def real_server():
    """Every fixture that needs a server asks for this one, which marks its tests `server`."""


@pytest.fixture(scope="session")
def postgres_server_url(real_server):
    if url := os.environ.get("WOWQUERY_TEST_POSTGRES_URL"):
        yield url
    else:
        with PostgresServer() as server:
            yield server.url


@pytest.fixture
def postgres_url(postgres_server_url):
    """An empty database with a linguistic collation, on the server that all tests share."""
    with fresh_database(postgres_server_url) as url:
        yield url


@pytest.fixture
def private_postgres(real_server):
    """A running server that the test may kill, restart and replicate."""
    with PostgresServer() as server:
        yield server


@pytest.fixture
def sqlite_url(tmp_path):
    return f"sqlite:///{tmp_path}/shop.db"


@pytest.fixture(params=["sqlite", pytest.param("postgres", marks=pytest.mark.server)])
def url(request):
    return request.getfixturevalue(f"{request.param}_url")


@pytest.fixture(scope="session")
def mongo_server_url(real_server):
    """A replica set."""
    if url := os.environ.get("WOWQUERY_TEST_MONGO_URL"):
        yield url
    else:
        with mongo.ReplicaSet(*mongo.UNSYNCED) as server:
            yield server.url


@pytest.fixture
def mongo_url(mongo_server_url):
    with mongo.fresh_database(mongo_server_url) as url:
        yield url
