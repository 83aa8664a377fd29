"""The conformance kit, run on the example store."""

import pytest

from wowquery.testing import StoreContract


class TestKeyValueStore(StoreContract):
    holds_log = False
    uses_indexes = False

    @pytest.fixture
    def store_url(self, tmp_path):
        return f"keyvalue:///{tmp_path}/copies.db"
