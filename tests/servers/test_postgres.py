import psycopg
import pytest

from tests.servers.postgres import execute, fresh_database


def test_a_database_sorts_by_language(postgres_url):
    assert execute(postgres_url, "SELECT 'a' < 'B'") == [(True,)]


def test_databases_do_not_share_tables(postgres_url, postgres_server_url):
    execute(postgres_url, "CREATE TABLE mine (n int)")
    with fresh_database(postgres_server_url) as other:
        assert execute(other, "SELECT to_regclass('mine')") == [(None,)]


def test_a_killed_server_comes_back_with_its_data(private_postgres):
    execute(private_postgres.url, "CREATE TABLE kept AS SELECT 7 AS n")
    private_postgres.kill()
    with pytest.raises(psycopg.OperationalError):
        execute(private_postgres.url, "SELECT 1")
    private_postgres.start()
    assert execute(private_postgres.url, "SELECT n FROM kept") == [(7,)]


def test_a_paused_replica_is_stale_until_it_resumes(private_postgres):
    execute(private_postgres.url, "CREATE TABLE counter AS SELECT 1 AS n")
    with private_postgres.replica() as replica:
        replica.pause()
        execute(private_postgres.url, "UPDATE counter SET n = 2")
        assert execute(replica.url, "SELECT n FROM counter") == [(1,)]
        replica.resume()
        replica.catch_up()
        assert execute(replica.url, "SELECT n FROM counter") == [(2,)]


def test_a_test_that_needs_a_server_is_marked(postgres_url, request):
    assert request.node.get_closest_marker("server")
