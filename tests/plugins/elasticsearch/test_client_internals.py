"""The private part of the Elasticsearch client that the store relies on. This test fails when it moves."""

import pytest
from elasticsearch import AsyncElasticsearch

from tests.servers.processes import HOST, free_port
from wowquery_elasticsearch.server import client_headers


@pytest.mark.parametrize(
    ("credentials", "expected"),
    [({"api_key": "a2V5"}, "ApiKey a2V5"), ({"basic_auth": ("ann", "pw")}, "Basic YW5uOnB3")],
)
async def test_a_clients_credentials_are_among_its_headers(credentials, expected):
    client = AsyncElasticsearch(f"http://{HOST}:{free_port()}", **credentials)
    headers = {name.lower(): value for name, value in client_headers(client).items()}
    await client.close()
    assert headers["authorization"] == expected
