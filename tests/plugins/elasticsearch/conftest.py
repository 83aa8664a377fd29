import os

import pytest

from tests.servers.search import SearchServer


@pytest.fixture(scope="package")
def search_url(real_server):
    if url := os.environ.get("WOWQUERY_TEST_SEARCH_URL"):
        yield url
    else:
        with SearchServer() as server:
            yield server.url
