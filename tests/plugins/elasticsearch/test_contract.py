"""The conformance kit on a search server."""

import pytest

from wowquery.testing import StoreContract


class TestSearchServer(StoreContract):
    holds_log = False
    caching_steps = 0
    store_keys = {"shards": 2, "replicas": 0}  # noqa: RUF012
    # It does not join, so these would only repeat the refusals and the `include` that other tests check.
    test_a_reference_stays_in_its_tenant_and_follows_its_target = None
    test_an_error_in_a_visible_row_tells_of_no_hidden_one = None
    test_generated_references_are_answered_as_in_memory_whatever_is_hidden = None

    @pytest.fixture(scope="class")
    @classmethod
    def store_url(cls, search_url):
        return search_url
