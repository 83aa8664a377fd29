"""Fixtures for a search server, a copy in it, and a proxy in front of it."""

import os

import pytest

from tests.plugins.elasticsearch.copies import Copy
from tests.plugins.elasticsearch.proxy import Proxy
from tests.servers.search import SearchServer


@pytest.fixture(scope="package")
def search_server(real_server):
    with SearchServer() as server:
        yield server


@pytest.fixture(scope="package")
def search_url(real_server, request):
    return os.environ.get("WOWQUERY_TEST_SEARCH_URL") or request.getfixturevalue("search_server").url


@pytest.fixture
def copy(search_url, sqlite_url):
    with Copy(search_url, sqlite_url) as copy:
        yield copy


@pytest.fixture
async def proxy(search_url):
    async with Proxy(search_url) as proxy:
        yield proxy
