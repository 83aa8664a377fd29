import pytest

from tests.servers.mongo import fresh_database
from wowquery.testing import StoreContract


class TestPyMongo(StoreContract):
    @pytest.fixture(scope="class")
    @classmethod
    def store_url(cls, mongo_server_url):
        with fresh_database(mongo_server_url) as url:
            yield url


class TestMotor(TestPyMongo):
    store_keys = {"driver": "motor"}  # noqa: RUF012
    generated_examples = 5


class TestTwoShards(StoreContract):
    generated_examples = 10

    @pytest.fixture(scope="class")
    @classmethod
    def store_url(cls, router):
        return router.url


class TestCopyOnStandalone(StoreContract):
    holds_log = False
    generated_examples = 5

    @pytest.fixture(scope="class")
    @classmethod
    def store_url(cls, standalone):
        return standalone.url
