import signal
from contextlib import closing
from importlib.util import find_spec

import pytest

from tests.plugins.eventsourcing.shop import on_postgres
from tests.servers.umadb import UmaDB

# The library has dynamic consistency boundaries from 9.5, which its package for UmaDB needs too.
collect_ignore_glob = [] if find_spec("eventsourcing.dcb") else ["test_*.py"]


@pytest.fixture
def umadb(real_server):
    """A running server with an empty log, which the test may kill."""
    # Importing its client replaces the handler.
    handler = signal.getsignal(signal.SIGINT)
    with UmaDB() as server:
        yield server
    signal.signal(signal.SIGINT, handler)


@pytest.fixture
def postgres_environment(postgres_url):
    return on_postgres(postgres_url) | {"PERSISTENCE_MODULE": "eventsourcing.dcb.postgres_tt"}


@pytest.fixture(
    params=["memory", *(pytest.param(name, marks=pytest.mark.server) for name in ("postgresql", "umadb"))]
)
def environment(request):
    """The settings that put a DCB application on each of its stores."""
    if request.param == "postgresql":
        return request.getfixturevalue("postgres_environment")
    return request.getfixturevalue("umadb").environment_of_app if request.param == "umadb" else {}


@pytest.fixture
def college(environment):
    from tests.plugins.eventsourcing.dcb.college import College

    with closing(College(environment)) as app:
        yield app
