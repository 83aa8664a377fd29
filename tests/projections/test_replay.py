"""Every way of folding a log gives what a plain fold does, at a cost that grows with the log."""

import asyncio
from dataclasses import dataclass, field
from decimal import Decimal
from uuid import uuid4

from hypothesis import given, settings
from hypothesis import strategies as st

from tests.accounts import Account, Closed, Deposited, accounts, accounts_with, evolve
from wowquery import DELETED, AggregateType, Commit
from wowquery.model.codec.values import Codec
from wowquery.testing import memory_plane

RUNS = st.lists(st.tuples(st.sampled_from("abc"), st.sampled_from([0, 1, 3, 70, 700])), max_size=6)


@settings(max_examples=20)
@given(RUNS, st.randoms(use_true_random=False))
def test_appends_builds_and_reads_of_the_past_agree_with_a_plain_fold(runs, chance):
    """A run of no commits is an erasure."""

    async def check():
        store = {"wow": {"stores": {"main": {"url": f"memory://{uuid4().hex}"}}}}
        states, newer = {}, accounts_with(revision=2)
        async with memory_plane([accounts], overrides=store) as plane:
            for name, length in runs:
                if not length:
                    await plane.erase(accounts, name)
                    states.pop(name, None)
                events = [Closed() if n % 9 == 8 else Deposited(1000 + n) for n in range(length)]
                await plane.append_all(accounts, [Commit(name, [event]) for event in events])
                for event in events:
                    past = states.setdefault(name, [])
                    before = past[-1][0] if past else Account(0)
                    after = evolve(Account(before.balance, list(before.entries)), event)
                    past.append((before, True) if after is DELETED else (after, False))
            async with memory_plane([newer], overrides=store) as built:
                for each, model in ((plane, accounts), (built, newer)):
                    for name in "abc":
                        row, past = await each.load(model, name), states.get(name, [])
                        assert (row and (row.state, row.deleted)) == (past[-1] if past else None)
                        first = chance.randint(1, len(past) + 1)
                        steps = (
                            await each.api.trusted()
                            .snapshots(model)
                            .history(name, from_version=first, limit=3)
                        )
                        assert [(it.state, it.deleted) for it in steps] == past[first - 1 : first + 2]

    asyncio.run(check())


@dataclass
class Basket:
    total: Decimal = 0
    seen: list[str] = field(default_factory=list)


@dataclass
class Touched: ...


async def test_a_rebuild_gives_evolve_the_state_as_it_is_stored():
    empty = Basket()

    def touch(basket, event):
        if basket is None:
            return empty
        basket.seen.append(type(basket.total).__name__)
        return basket

    baskets = AggregateType("shop.basket", state=Basket, events=[Touched], evolve=touch)
    async with memory_plane([baskets]) as plane:
        await plane.append_all(baskets, [Commit(id, [Touched()]) for id in "abab"])
        await plane.rebuild(baskets)
        assert [row.state.seen for row in await plane.api.trusted().snapshots(baskets).list()] == [
            ["Decimal"]
        ] * 2


async def test_a_state_that_grows_is_not_encoded_at_each_commit(monkeypatch):
    def counted(codec, value, lenient=False):
        encoded = encode(codec, value, lenient)
        sizes.append(len(encoded.json) if isinstance(value, Account) else 0)
        return encoded

    async with memory_plane([accounts]) as plane:
        await plane.append_all(accounts, [Commit("a", [Deposited(10**15)])] * 2000)
        encode, sizes = Codec.encode, []
        monkeypatch.setattr(Codec, "encode", counted)
        await plane.rebuild(accounts)
        assert (
            len((await plane.api.trusted().snapshots(accounts).get("a", version=1999)).state.entries) == 1999
        )
    assert sum(sizes) < 30 * max(sizes)
