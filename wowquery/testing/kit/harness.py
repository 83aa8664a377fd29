"""What each of the kit's tests runs on: planes over the store under test, and a list of wrong answers."""

import asyncio
import reprlib
from collections.abc import Awaitable, Callable, Coroutine, Mapping
from contextlib import AsyncExitStack
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any, Final
from uuid import uuid4

import pytest

from wowquery import Caller, Commit, InvalidQuery, Projection, QueryPlane, WowError, load_settings
from wowquery.model.aggregate import AggregateType
from wowquery.projections.generations import generations_of
from wowquery.settings import WowProperties, bind_options
from wowquery.spi.store import Feature, Store, StoreContext
from wowquery.testing.kit.specimens import Became, Specimen, specimens
from wowquery.wiring.plugins import Plugins

NOW: Final = datetime(2025, 3, 12, 2, tzinfo=UTC)
TESTED: Final = "tested"
"""The name of the store under test."""

_SHOWN = reprlib.Repr()
_SHOWN.maxlist = _SHOWN.maxdict = _SHOWN.maxtuple = 20
_SHOWN.maxstring, _SHOWN.maxother = 80, 500


@dataclass(frozen=True)
class Refused:
    """An error as an answer that tests can compare. Its code is the first violation's if the query is
    invalid.
    """

    code: str
    message: str = field(default="", compare=False)


async def outcome(answer: Awaitable[Any]) -> Any:
    """The answer, or a `Refused` if it raises a `WowError`."""
    try:
        return await answer
    except WowError as error:
        code = error.violations[0].code if isinstance(error, InvalidQuery) else error.code
        return Refused(code, f"{error} ({error.__cause__!r})" if error.__cause__ else str(error))


def unique() -> str:
    """A new name for a tenant or a table prefix."""
    return f"k{uuid4().hex[:8]}"


@dataclass
class Harness:
    """One test's access to the store under test. It opens planes and stores, and collects wrong answers.

    Tables are slow to create, so tests share them and each has its own tenant, unless they `isolate`.
    """

    keys: Mapping[str, Any]
    """The settings of the store under test."""
    log_url: str | None
    """Where the log is, if that store holds only copies."""
    prefix: str
    runner: asyncio.Runner
    tenant: str = field(default_factory=unique)
    exits: AsyncExitStack = field(default_factory=AsyncExitStack)
    wrong: list[str] = field(default_factory=list)
    _specimens: QueryPlane | None = None
    _lacks: Mapping[Feature, str] | None = None

    def isolate(self) -> None:
        """Give the planes and stores that are opened from now on tables of their own."""
        self.prefix = f"{unique()}_"

    def settings(self, *models: AggregateType[Any], **wow: Any) -> WowProperties:
        """Settings that put these models in the store under test. Keywords are more settings under `wow`."""
        stores = {TESTED: {**self.keys, "prefix": self.prefix}}
        aggregates = {}
        if self.log_url is not None:
            stores["main"] = {"url": self.log_url, "prefix": self.prefix, "ddl": "auto"}
            for model in models:
                kinds = ["snapshot"] if isinstance(model, Projection) else ["snapshot", "events"]
                aggregates[model.name] = {"query": {kind: {"store": TESTED} for kind in kinds}}
        patient = {"max-wait": "60s", "state": {"min-version-wait": "60s"}, **wow.pop("query", {})}
        overrides = {"stores": stores, "aggregates": aggregates, "query": patient, **wow}
        return load_settings([], environ={}, overrides={"wow": overrides})

    async def plane(self, *models: AggregateType[Any], **wow: Any) -> QueryPlane:
        """An open plane, as another process would have it. The keywords are settings under `wow`."""
        plane = QueryPlane(models, settings=self.settings(*models, **wow), clock=lambda: NOW)
        return await self.exits.enter_async_context(plane)

    @property
    def store_type(self) -> type[Store]:
        return Plugins().store_type(TESTED, self.settings().stores[TESTED].scheme)

    async def store(self) -> Store:
        """The store under test by itself, open."""
        properties, store_type = self.settings().stores[TESTED], self.store_type
        options = bind_options(properties, store_type.options_type)
        store = store_type(StoreContext(TESTED, properties, options=options))
        self.exits.push_async_callback(store.close)
        await store.open()
        return store

    def reader(self, plane: QueryPlane, **scope: Any) -> Any:
        """A reader for a caller in this test's tenant, which sees every write so far."""
        return self.current(plane.api.of(Caller(**{"tenant": self.tenant, **scope})))

    def current(self, reader: Any) -> Any:
        """The reader, made strong if the store holds copies. In the log's store any reader is current."""
        return reader if self.log_url is None else reader.strong()

    async def seeded(self, states: Mapping[str, Specimen]) -> Any:
        """A reader of these snapshots and no others."""
        plane = self._specimens = self._specimens or await self.plane(specimens)
        tenant = unique()
        commits = [Commit(id, [Became(state)], tenant=tenant) for id, state in states.items()]
        await plane.append_all(specimens, commits)
        return self.reader(plane, tenant=tenant).snapshots(specimens)

    async def lacks(self, model: AggregateType[Any] = specimens) -> Mapping[Feature, str]:
        """The features that the store says it lacks, with its reasons."""
        if self._lacks is None:
            views = (await self.store()).views
            opened = [await views.view(each) for each in generations_of(model, self.log_url is None)]
            self._lacks = {it: why for view in opened for it, why in view.records.capabilities.lacks.items()}
        return self._lacks

    async def expect(
        self, question: object, answer: Awaitable[Any], expected: object, needs: Feature | None = None
    ) -> None:
        """Note a wrong answer and go on. A store that lacks what it `needs` must refuse, with its reason."""
        found = await outcome(answer)
        if needs is not None and (reason := (await self.lacks()).get(needs)) is not None:
            expected = Refused("unsupported-capability", reason)
            right = found == expected and reason in found.message
        else:
            right = expected == found
        if not right:
            shown = [_SHOWN.repr(each) for each in (question, found, expected)]
            self.wrong.append("{}\n    gave     {}\n    expected {}".format(*shown))


def case(body: Callable[[Any, Harness], Coroutine[Any, Any, None]]) -> Callable[[Any, Harness], None]:
    """Turn an async test into a plain one on the harness's loop, which fails if any answer was wrong.

    So no asyncio plugin or mode matters.
    """

    def test(self: Any, harness: Harness) -> None:
        harness.runner.run(body(self, harness))
        if harness.wrong:
            pytest.fail("\n".join([f"{len(harness.wrong)} wrong:", *harness.wrong]), pytrace=False)

    return test
