"""The conformance kit on a search server."""

import pytest

from wowquery.testing import StoreContract


class TestSearchServer(StoreContract):
    holds_log = False
    linked_examples = 1
    store_keys = {"shards": 2, "replicas": 0}  # noqa: RUF012

    @pytest.fixture(scope="class")
    @classmethod
    def store_url(cls, search_url):
        return search_url
