"""Guards, claims and kept sequences on the SQL stores: what they wait for, and what they leave behind."""

import asyncio
import secrets
import subprocess
from contextlib import AsyncExitStack
from dataclasses import replace

import psycopg
import pytest
from msgspec import structs

from tests.plugins.sql.shop import execute, tables
from tests.plugins.sql.test_postgresql_locks import queued, waiting
from tests.servers.pgbouncer import PgBouncer
from wowquery import StorageFailed
from wowquery.spi.store import Write
from wowquery.testing.kit.harness import Harness
from wowquery.testing.kit.processes import claiming, exact, follow, holders, open_process
from wowquery.testing.kit.stored import LIVE, TENANT, commit, tombstone


@pytest.fixture
async def opened():
    async with AsyncExitStack() as exits:

        def opened(url):
            return open_process(Harness({"url": url}, None, "wow_", None, exits=exits), has_claims=True)

        yield opened


@pytest.fixture(params=["direct", "pooled"])
def routed(request, postgres_url):
    if request.param == "direct":
        yield postgres_url
        return
    execute(postgres_url, "CREATE SCHEMA shop")
    with PgBouncer(postgres_url) as pooler:
        yield f"{pooler.url}?schema=shop"


def taking(process, id, *digests):
    return process.send(claiming(process.write(commit(1, id)), digests, **{id: digests}))


def claims_table(url):
    [name] = [it for it in tables(url) if it.startswith("wow_claims_")]
    return name


async def test_writes_that_wait_together_see_each_others_claims_and_commits(opened, routed, postgres_url):
    it = await opened(routed)
    writes = [
        taking(it, "a", "x"),
        taking(it, "b", "x"),
        it.append(commit(1, "c"), guards=[(TENANT, "a")]),
        taking(it, "d", "y"),
        it.append(commit(1, "e"), guards=[(TENANT, "none")]),
    ]
    # Those behind the first may get their turns in any order.
    assert [bool(each) for each in await queued(postgres_url, *writes)] == [True, False, False, True, True]
    assert await holders(it.snapshots) == {"x": "a", "y": "d"}


@pytest.mark.parametrize("takes", ["x", ""], ids=["taking", "replacing"])
async def test_a_write_that_waits_for_a_follower_sees_its_claims(opened, postgres_url, takes):
    it = await opened(postgres_url)
    await it.send(Write(it.log, 0, [commit(1, "a"), commit(2, "b")]))
    write = claiming(it.write(commit(3, "b", 2)), takes, b=takes)
    with psycopg.connect(postgres_url) as holder:
        holder.execute("SELECT FROM wow_checkpoints FOR UPDATE")
        following = asyncio.create_task(follow(it.snapshots, 2, a="x", b="y"))
        await waiting(postgres_url, 1)
        writing = asyncio.create_task(it.send(write))
        await waiting(postgres_url, 2)
    assert (await following, bool(await writing)) == (True, not takes)
    assert await holders(it.snapshots) == ({"x": "a", "y": "b"} if takes else {"x": "a"})


@pytest.mark.parametrize("others", [0, 20])
async def test_an_erased_digest_is_not_in_the_planners_statistics(opened, postgres_url, others):
    it, found = await opened(postgres_url), "SELECT tablename FROM pg_stats AS it WHERE it::text ~ 'zzsecret'"
    await taking(it, "a", "zzsecret1", "zzsecret2")
    await taking(it, "b", *map(str, range(others)))
    execute(postgres_url, "ANALYZE")
    assert execute(postgres_url, found) == [(claims_table(postgres_url),)]
    await it.append(tombstone(3, "a"))
    await it.store.views.scrub(LIVE.model, 3)
    assert execute(postgres_url, found) == []


async def test_an_erased_digest_is_in_no_file_even_if_it_was_given_up_before(opened, tmp_path):
    it, digests = await opened(f"sqlite:///{tmp_path}/claims.db"), [secrets.token_hex(16) for _ in range(2)]

    def in_files():
        # In another process, since closing the file here would give up SQLite's locks.
        return [not subprocess.call(["grep", "-qsr", digest, tmp_path]) for digest in digests]

    await taking(it, "a", digests[0])
    await it.send(claiming(it.write(commit(2, "a", 2)), a=digests[1:]))
    assert in_files() == [True, True]
    await it.append(tombstone(3, "a"))
    await it.store.views.scrub(LIVE.model, 3)
    assert in_files() == [False, False]


async def test_only_a_generation_with_claims_has_a_table_for_them_which_is_checked(opened, url):
    it = await opened(url)
    await it.store.views.view(replace(it.snapshots.generation, id="other", has_claims=False))
    execute(url, f"DROP TABLE {claims_table(url)}")
    with pytest.raises(StorageFailed, match="wow_claims_"):
        await opened(url)


async def test_a_user_needs_a_further_grant_only_to_keep_sequences_that_are_ahead(opened, postgres_url):
    owner, role = await opened(postgres_url), f"clerk_{secrets.token_hex(4)}"
    await owner.append(commit(1, "a"))
    grants = (
        f"GRANT ALL ON ALL TABLES IN SCHEMA public TO {role}; GRANT USAGE ON wow_heads_sequence TO {role}"
    )
    execute(postgres_url, f"CREATE ROLE {role}; {grants}")
    it = await opened(f"{postgres_url}?role={role}")
    assert await it.send(exact(it, 1, structs.replace(commit(2, "b"), sequence=1)))
    ahead = exact(it, 2, structs.replace(commit(3, "c"), sequence=1000))
    with pytest.raises(StorageFailed, match="GRANT UPDATE ON SEQUENCE wow_heads_sequence") as refused:
        await it.send(ahead)
    execute(postgres_url, str(refused.value).partition(": run ")[2])
    assert await it.send(ahead)
