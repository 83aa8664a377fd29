"""What a user may do. Supabase grants each new table in `public` to the roles of its HTTP API."""

import pytest

from tests.plugins.sql.shop import execute, order_type, plane_on, save, snapshots, tables
from tests.servers.postgres import PostgresServer, fresh_database
from wowquery import StorageFailed

OPEN = """
    SELECT DISTINCT relname FROM pg_class, unnest(ARRAY['anon', 'authenticated']) AS role
    WHERE relnamespace = 'public'::regnamespace AND relkind IN ('r', 'S')
    AND has_table_privilege(role, oid, 'SELECT, INSERT, UPDATE, DELETE, TRUNCATE, REFERENCES, TRIGGER')
    UNION SELECT proname FROM pg_proc WHERE pronamespace = 'public'::regnamespace
"""


@pytest.fixture(scope="module")
def server(real_server):
    with PostgresServer() as server:
        execute(server.url, "CREATE ROLE anon; CREATE ROLE authenticated; CREATE ROLE service_role")
        execute(server.url, f"CREATE ROLE guest LOGIN PASSWORD '{server.password}' IN ROLE service_role")
        yield server


@pytest.fixture
def supabase(server):
    with fresh_database(server.url) as url:
        for kind in "TABLES", "SEQUENCES", "FUNCTIONS":
            grant = f"GRANT ALL ON {kind} TO anon, authenticated, service_role"
            execute(url, f"ALTER DEFAULT PRIVILEGES IN SCHEMA public {grant}")
        execute(url, "CREATE TABLE wow_own (aggregate_id text)")
        yield url


async def test_a_user_who_may_not_create_tables_is_told_where(supabase):
    with pytest.raises(StorageFailed, match="permission denied for schema public"):
        await plane_on(supabase.replace("//postgres:", "//guest:")).open()


@pytest.mark.parametrize(
    ("revoked", "named"),
    [
        ("ALL ON ALL SEQUENCES IN SCHEMA public", "USAGE ON SEQUENCE wow_heads_sequence"),
        ("INSERT ON {commits}", "INSERT ON TABLE wow_shop_order_commits"),
    ],
)
async def test_the_probe_names_a_grant_that_appends_lack(supabase, revoked, named):
    async with plane_on(supabase, order_type()):
        [commits] = [name for name in tables(supabase) if "order_commits" in name]
    execute(supabase, f"REVOKE {revoked.format(commits=commits)} FROM service_role")
    async with plane_on(supabase.replace("//postgres:", "//guest:"), order_type(), ddl="validate") as plane:
        logs = plane.container.stores()["main"].logs
        with pytest.raises(StorageFailed, match=f"GRANT {named}") as refused:
            await logs.probe()
        execute(supabase, str(refused.value).partition(": run ")[2])
        await logs.probe()
        await save(plane, "a")


async def test_no_table_is_ever_committed_with_their_grants(supabase):
    # The check runs as each transaction that has created a table commits.
    execute(
        supabase,
        f"""
        CREATE SCHEMA watch; CREATE TABLE watch.created (); CREATE TABLE watch.seen (name text);
        CREATE FUNCTION watch.look() RETURNS trigger LANGUAGE plpgsql
        AS $$ BEGIN INSERT INTO watch.seen {OPEN}; RETURN NULL; END $$;
        CREATE CONSTRAINT TRIGGER look AFTER INSERT ON watch.created INITIALLY DEFERRED
        FOR EACH ROW EXECUTE FUNCTION watch.look();
        CREATE FUNCTION watch.note() RETURNS event_trigger LANGUAGE plpgsql
        AS $$ BEGIN INSERT INTO watch.created DEFAULT VALUES; END $$;
        CREATE EVENT TRIGGER note ON ddl_command_end WHEN TAG IN ('CREATE TABLE')
        EXECUTE FUNCTION watch.note()
        """,
    )
    for revision in 1, 2:
        async with plane_on(supabase, order_type(revision=revision)) as plane:
            await save(plane, "a")
            await plane.rebuild("shop.order")
    assert execute(supabase, "SELECT DISTINCT name FROM watch.seen") == [("wow_own",)]
    assert execute(supabase, OPEN) == [("wow_own",)]
    assert execute(supabase, "SELECT has_table_privilege('service_role', 'wow_heads', 'SELECT')") == [(True,)]


@pytest.mark.parametrize("grantees", ["anon, authenticated WITH GRANT OPTION", "PUBLIC"])
async def test_tables_that_are_there_are_closed_also_those_of_other_generations(supabase, grantees):
    for revision in 1, 2:
        async with plane_on(supabase, order_type(revision=revision)) as plane:
            await save(plane, "a")
    for kind in "TABLES", "SEQUENCES":
        execute(supabase, f"GRANT ALL ON ALL {kind} IN SCHEMA public TO {grantees}")
    async with plane_on(supabase, order_type(revision=2)) as plane:
        assert await snapshots(plane).count() == 1
    assert execute(supabase, OPEN) == [("wow_own",)]


@pytest.mark.parametrize(("user", "ddl"), [("postgres", "validate"), ("postgres", "none"), ("guest", "auto")])
async def test_a_start_that_may_not_close_them_is_refused_with_the_statements(supabase, user, ddl):
    async with plane_on(supabase):
        pass
    execute(supabase, "GRANT SELECT ON ALL TABLES IN SCHEMA public TO anon")
    url = supabase.replace("//postgres:", f"//{user}:")
    with pytest.raises(StorageFailed, match="REVOKE ALL ON wow_heads FROM anon") as refused:
        await plane_on(url, ddl=ddl).open()
    execute(supabase, str(refused.value).partition(" or run ")[2])
    async with plane_on(url, ddl=ddl):
        assert execute(supabase, OPEN) == [("wow_own",)]
