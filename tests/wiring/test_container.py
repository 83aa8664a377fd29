import logging
import textwrap
from typing import Annotated, ClassVar

import pytest
from dependency_injector import providers

from tests.accounts import Deposited, accounts, accounts_with, balances
from tests.planes import settings_with
from wowquery import Container, ModelError, PlaneClosed, QueryPlane, SettingsError, StorageUnavailable
from wowquery.admission.scans import StorePermits
from wowquery.gateway.count_cache import CountCache
from wowquery.settings import Doc, Properties
from wowquery.stores.memory import MemoryStore
from wowquery.wiring.plugins import Plugins
from wowquery.wiring.report import wiring_of

MEMORY = {"main": {"url": "memory://"}}


class Flavour(Properties):
    broken: Annotated[bool, Doc("Whether it fails to open.")] = False


class Traced(MemoryStore):
    """A third party's store."""

    options_type = Flavour
    calls: ClassVar[list] = []

    async def open(self):
        self.calls.append(("open", self.context.name))
        if self.context.options.broken:
            raise StorageUnavailable("down")
        await super().open()

    async def close(self):
        self.calls.append(("close", self.context.name))
        await super().close()


def plane_with(plugins=None, **wow):
    container = Container(plugins=providers.Object(Plugins(plugins))) if plugins else None
    return QueryPlane([accounts], settings=settings_with(**wow), container=container)


def wired(plane):
    return {it.part: (it.wired, it.why) for it in wiring_of(plane.container)}


async def test_a_start_that_fails_half_way_closes_what_it_opened():
    Traced.calls.clear()
    plane = plane_with(
        {"traced": Traced},
        stores={
            "main": {"url": "traced://"},
            "copy": {"url": "traced://", "broken": True},
            "idle": {"url": "traced://"},
        },
        aggregates={accounts.name: {"query": {"snapshot": {"store": "copy"}}}},
    )
    with pytest.raises(StorageUnavailable):
        await plane.open()
    assert Traced.calls == [("open", "main"), ("open", "copy"), ("close", "copy"), ("close", "main")]
    with pytest.raises(PlaneClosed):
        _ = plane.api


@pytest.mark.parametrize(
    ("wow", "message"),
    [
        ({"stores": {"main": {"url": "mysql://db"}}}, "no plugin serves 'mysql'"),
        ({"stores": {"main": {"url": "memory://", "pool-sise": 3}}}, "pool-size"),
        ({"stores": {"a": {"url": "memory://"}, "b": {"url": "memory://"}}}, "log.store: name one of a, b"),
        (
            {"stores": MEMORY, "aggregates": {"bank.account": {"log": {"store": "mian"}}}},
            "no store is 'mian'",
        ),
        ({"stores": MEMORY, "aggregates": {"bank.acount": {"tenant": "x"}}}, "nearest is 'bank.account'"),
    ],
)
async def test_settings_that_cannot_be_wired_stop_the_start(wow, message):
    with pytest.raises(SettingsError, match=message):
        await plane_with(**wow).open()


async def test_with_no_store_declared_data_goes_to_a_file_that_is_named(tmp_path, monkeypatch, caplog):
    monkeypatch.chdir(tmp_path)
    plane = plane_with()
    async with plane:
        await plane.append(accounts, "a", [Deposited(1)])
    async with plane:
        assert await balances(plane) == {"a": 1}
    warnings = [it.getMessage() for it in caplog.records if it.levelno == logging.WARNING]
    assert str(tmp_path / "wowquery.db") in warnings[0]


async def test_with_queries_off_appends_still_work():
    async with plane_with(stores=MEMORY, query={"enabled": False}) as plane:
        await plane.append(accounts, "a", [Deposited(1)])
        with pytest.raises(SettingsError, match=r"wow\.query\.enabled is off"):
            _ = plane.api
        assert wired(plane)["count cache"] == (False, "wow.query.enabled is off")


def test_the_report_says_why_a_part_is_not_wired():
    stores = {**MEMORY, "spare": {"url": "memory://"}}
    report = wired(plane_with(stores=stores, follow=False, query={"count-cache": {"enabled": False}}))
    assert report["store spare"] == (False, "no model uses it")
    assert report["count cache"] == (False, "wow.query.count-cache.enabled is off")
    assert report["follower of bank.account in main"] == (False, "wow.follow is off")
    assert report["gateway"] == (True, "wow.query.enabled is on")


async def test_an_application_can_put_its_own_part_in():
    class Counting(CountCache):
        asked = 0

        async def count(self, *arguments):
            self.asked += 1
            return await super().count(*arguments)

    plane = plane_with(stores=MEMORY)
    cache = Counting(plane.settings.query.count_cache)
    plane.container.count_cache.override(cache)
    async with plane:
        await plane.api.trusted().snapshots(accounts).count()
    assert cache.asked == 1
    assert wired(plane)["count cache"] == (True, "given by the application")


class ExtendedContainer(Container):
    pass


@pytest.mark.parametrize("container", [Container, ExtendedContainer])
async def test_a_store_reports_its_writes_to_the_permits_of_its_own_plane_and_start(container, monkeypatch):
    told, permits = [], []
    monkeypatch.setattr(StorePermits, "record_append", lambda self, seconds, waited: told.append(self))
    settings = settings_with(stores=MEMORY)
    plane, other = (QueryPlane([accounts], settings=settings, container=container()) for _ in range(2))
    for each in (plane, other, plane):
        async with each:
            await each.append(accounts, "a", [Deposited(1)])
            permits.append(each.container.permits()["main"])
    assert told == permits
    assert len(set(told)) == 3


async def test_models_come_from_their_modules_and_variables_find_them(tmp_path, monkeypatch):
    settings = """
        [wow]
        models = ["tests.accounts"]
        stores.a.url = "memory://"
        stores.b.url = "memory://"
    """
    (tmp_path / "settings.toml").write_text(textwrap.dedent(settings))
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("WOW_AGGREGATES_BANK_ACCOUNT_LOG_STORE", "b")
    async with QueryPlane() as plane:
        assert [it.store for it in (await plane.status())["bank.account"].stores] == ["b"]


@pytest.mark.parametrize(
    ("modules", "message"),
    [([], "there are no models"), (["nowhere"], "cannot be imported"), (["json"], "no model")],
)
async def test_modules_that_give_no_models_stop_the_start(modules, message):
    with pytest.raises(SettingsError, match=message):
        await QueryPlane(settings=settings_with(stores=MEMORY, models=modules)).open()


async def test_two_models_cannot_share_a_name():
    with pytest.raises(ModelError, match="two models"):
        await QueryPlane([accounts, accounts_with()], settings=settings_with(stores=MEMORY)).open()
