import sqlite3
from contextlib import closing

import pytest

from tests.accounts import Account, Closed, Deposited, accounts, evolve
from tests.planes import plane_for
from tests.subscriptions.shop import Inbox, Sent, delivered, deposit, letters, plane_at, reaches, until
from wowquery import AggregateType, Dataset, MalformedRequest, ModelError, NotFound, StorageFailed
from wowquery.subscriptions import stored


def generator(commit):
    yield


@pytest.mark.parametrize(
    ("name", "models", "options", "handler", "message"),
    [
        (print, [accounts], {}, print, "is not a name for a subscription"),
        ("a b", [accounts], {}, print, "is not a name for a subscription"),
        ("new", [], {}, print, "has no models"),
        ("new", [Account], {}, print, "is not a model"),
        ("new", ["bank.acount"], {}, print, "bank.acount is not one of .*: bank.account, post.letter"),
        ("new", [accounts], {"start": "end"}, print, "start is 'end': give 'beginning' or 'now'"),
        ("new", [accounts], {"on_error": "skip"}, print, "give 'retry' or 'park'"),
        ("new", [accounts], {"on_error": "park", "attempts": 0}, print, "give an int of 1 or more"),
        ("new", [accounts], {"attempts": 3}, print, 'give on_error="park" too'),
        ("new", [accounts], {"erasures": "no"}, print, "give True or False"),
        ("new", [accounts], {"begin": "now"}, print, "has no option begin"),
        ("new", [accounts], {}, None, "give a function"),
        ("new", [accounts], {}, lambda: None, "must take one argument"),
        ("new", [accounts], {}, generator, "is a generator"),
        ("mailer", [accounts], {}, print, "two subscriptions are named mailer"),
    ],
)
async def test_a_bad_declaration_is_refused_with_its_cause(name, models, options, handler, message):
    async with plane_at("memory://") as plane:
        plane.subscribe("mailer", accounts)(print)
        with pytest.raises(ModelError, match=message):
            plane.subscribe(name, models, **options)(handler)
        assert list(await plane.subscriptions()) == ["mailer"]


async def test_logs_in_two_stores_and_a_dataset_stop_the_start(tmp_path):
    with closing(sqlite3.connect(tmp_path / "other.db")) as database:
        database.execute("CREATE TABLE sent (text TEXT NOT NULL)")
    sent = Dataset("post.sent", row=Sent, table="sent", store="other", shared=True)
    stores = {"main": {"url": "memory://"}, "other": {"url": f"sqlite:///{tmp_path}/other.db"}}
    for models, message in [
        (
            [accounts, letters],
            "bank.account is in wow.stores.main and that of post.letter is in wow.stores.o",
        ),
        ([sent], "post.sent has no log of commits"),
    ]:
        aggregates = {letters.name: {"log": {"store": "other"}}}
        plane = plane_for([accounts, letters, sent], stores=stores, aggregates=aggregates)
        plane.subscribe("mailer", models)(print)
        with pytest.raises(ModelError, match=message):
            await plane.open()


async def test_now_is_when_the_first_plane_opens_even_one_that_does_not_follow(memory_url):
    async with plane_at(memory_url) as plane:
        await deposit(plane, "a")
    plane = plane_at(memory_url, follow=False)
    plane.subscribe("mailer", [accounts], start="now")(unused := Inbox())
    async with plane:
        await deposit(plane, "b")
        assert (await plane.subscriptions())["mailer"].lag == 1
    assert (await delivered(memory_url, [accounts], start="now"), unused) == (["b1"], [])
    assert await delivered(memory_url, [accounts], start="beginning") == []


async def test_one_that_is_declared_on_an_open_plane_misses_no_later_append(sqlite_url):
    async with plane_at(sqlite_url, poll="1h") as plane:
        await deposit(plane, "a")
        plane.subscribe("mailer", [accounts], start="now")(late := Inbox())
        plane.subscribe("archive", [accounts])(whole := Inbox())
        await deposit(plane, "bc")
        await until(lambda: (late, whole) == (["b1", "c1"], ["a1", "b1", "c1"]))


async def test_one_that_cannot_start_says_so_and_starts_once_it_can(sqlite_url):
    await (await plane_at(sqlite_url).open()).close()
    async with plane_at(sqlite_url, ddl="validate") as plane:
        plane.subscribe("mailer", [accounts])(inbox := Inbox())
        await deposit(plane, "a")
        assert "it cannot start: " in (await plane.subscriptions())["mailer"].error
        early = plane_at(sqlite_url, ddl="validate")
        early.subscribe("mailer", [accounts])(inbox)
        with pytest.raises(StorageFailed, match="wowquery migrate"):
            await early.open()
        preparing = plane_at(sqlite_url, follow=False)
        preparing.subscribe("mailer", [accounts])(inbox)
        await (await preparing.open()).close()
        await reaches(plane, lambda it: not it.lag and not it.error)
    assert inbox == ["a1"]


@pytest.mark.parametrize(("start", "history"), [("beginning", ["x1"]), ("now", [])])
async def test_a_model_that_is_added_begins_at_start_and_one_that_is_removed_keeps_its_place(
    memory_url, start, history
):
    async with plane_at(memory_url) as plane:
        await plane.append(letters, "x", [Sent()])
        await delivered(memory_url, [accounts], start=start)
        await deposit(plane, "a")
        assert await delivered(memory_url, [accounts, letters], start=start) == [*history, "a1"]
        await deposit(plane, "b")
        await plane.append(letters, "y", [Sent()])
        assert await delivered(memory_url, [letters], start=start) == ["y1"]
        assert (await plane.subscriptions())["mailer"].positions == {letters.name: 2}
        assert await delivered(memory_url, [accounts, letters], start=start) == ["b1"]


async def test_old_and_new_code_with_other_models_share_a_subscription(memory_url):
    old, new, inbox = plane_at(memory_url), plane_at(memory_url), Inbox()
    old.subscribe("mailer", [accounts])(inbox)
    new.subscribe("mailer", [accounts, letters])(inbox)
    async with old, new:
        for id in "abc":
            await old.append(letters, id.upper(), [Sent()])
            await deposit(old, id)
        await reaches(new)
    assert sorted(inbox) == ["A1", "B1", "C1", "a1", "b1", "c1"]


async def test_a_renamed_model_goes_on_under_its_new_name(memory_url):
    async with plane_at(memory_url) as plane:
        await deposit(plane, "a")
        await delivered(memory_url, [accounts])
        await deposit(plane, "b")
    renamed = AggregateType(
        "bank.wallet", state=Account, events=[Deposited, Closed], evolve=evolve, former_names=[accounts.name]
    )
    plane, commits = plane_at(memory_url, [renamed]), []
    plane.subscribe("mailer", [renamed])(commits.append)
    async with plane:
        assert (await reaches(plane)).positions == {"bank.wallet": 2}
    assert [(it.model, it.id, it.events) for it in commits] == [("bank.wallet", "b", [Deposited(1)])]


async def test_only_a_subscription_that_is_out_of_use_can_be_removed(sqlite_url, monkeypatch):
    await delivered(sqlite_url, [accounts])
    async with plane_at(sqlite_url) as plane:
        with pytest.raises(MalformedRequest, match="in the last two minutes"):
            await plane.remove_subscription("mailer")
        monkeypatch.setattr(stored, "IN_USE_FOR", 0)
        await plane.remove_subscription("mailer")
        with pytest.raises(NotFound, match="no subscription is named 'mailer': none has started yet"):
            await plane.retry_subscription("mailer")
