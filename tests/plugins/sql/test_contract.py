import pytest

from tests.servers.postgres import fresh_database
from wowquery.testing import StoreContract


class TestSqlite(StoreContract):
    @pytest.fixture(scope="class")
    @classmethod
    def store_url(cls, tmp_path_factory):
        return f"sqlite:///{tmp_path_factory.mktemp('contract')}/contract.db"


class TestPostgres(StoreContract):
    @pytest.fixture(scope="class")
    @classmethod
    def store_url(cls, postgres_server_url):
        with fresh_database(postgres_server_url) as url:
            yield url
