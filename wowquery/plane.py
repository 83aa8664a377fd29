"""The object that an application embeds.

A plane for code that does not `await`.
"""

import atexit
import os
import threading
from collections.abc import AsyncIterable, AsyncIterator, Callable, Iterable, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, nullcontext
from datetime import datetime
from typing import TYPE_CHECKING, Any, Self, TypedDict, TypeVar, Unpack

from msgspec import UNSET, UnsetType

from wowquery.api.blocking.bridge import Shell
from wowquery.api.blocking.loop_thread import Portal
from wowquery.api.blocking.readers import BlockingQueryApi
from wowquery.api.query_api import QueryApi
from wowquery.errors import MalformedRequest, ModelError, PlaneClosed, SettingsError
from wowquery.gateway.gateway import Gateway
from wowquery.handlers.workflows.workflow_type import WorkflowType
from wowquery.model.aggregate import AggregateRef, AggregateType, Model, ModelRef, model_of, name_of
from wowquery.model.commits import Appended, Commit, Committed, Receipt
from wowquery.model.identifiers import Identifier
from wowquery.model.named_queries.guard import outside_handlers, refuse_inside_handler
from wowquery.model.results import Snapshot
from wowquery.repository import Repository
from wowquery.repository.status import ModelStatus, status_of
from wowquery.repository.verify import Difference, SnapshotVerifier
from wowquery.settings import WowProperties

if TYPE_CHECKING:
    from wowquery.http.app import QueryApp
    from wowquery.http.authentication import Resolver
    from wowquery.wiring.container import Container

S = TypeVar("S")
T = TypeVar("T")


class CommitOptions(TypedDict, total=False):
    """The keywords of `Commit`."""

    tenant: Identifier
    owner: Identifier
    space: Identifier
    expected_version: int | None
    time: datetime | None
    request_id: Identifier | None
    operator: Identifier | None


class QueryPlane:
    """Appends to aggregates and answers queries about them, from `open` to `close`, on one event loop.

    With no models it takes those that the modules in `wow.models` define. With no settings it loads them
    from the working directory and the environment.
    """

    def __init__(
        self,
        models: Iterable[Model | type] | None = None,
        *,
        settings: WowProperties | None = None,
        container: "Container | None" = None,
        clock: Callable[[], datetime] | None = None,
    ) -> None:
        # Imported here, because dependency-injector loads every web framework that is installed.
        from wowquery.wiring.container import Container

        if isinstance(models, str) or not isinstance(models, Iterable | None):
            raise ModelError(f"models is {models!r}: give a list of models")
        if not isinstance(settings, WowProperties | None):
            raise SettingsError(
                f"settings is a {type(settings).__name__}: give what load_settings(overrides=...) returns"
            )
        self.container = container or Container()
        if models is not None:
            self.container.given_models.override([model_of(model) for model in models])
        if settings is not None:
            self.container.settings.override(settings)
        if clock is not None:
            self.container.clock.override(clock)
        self._exits: AsyncExitStack | None = None
        self._repositories: dict[str, Repository[Any]] | None = None
        self._gateway: Gateway | None = None
        self._api: QueryApi | None = None
        self._apps: list[QueryApp] = []

    async def open(self) -> Self:
        from wowquery.wiring.start import start

        if self._exits is not None:
            raise SettingsError("the plane is open already: open it once, and share it")
        self._exits = AsyncExitStack()
        try:
            await start(self.container, self._exits)
            self._gateway, self._api = self.container.gateway(), self.container.api()
            if self._gateway is not None:
                self._exits.callback(self._gateway.close)
            self._observer = self.container.observer()
            for app in self._apps:
                app.start(self.container.routes, self._exits)
        except BaseException:
            await self.close()
            raise
        self._repositories = {
            repository.model.name: repository for repository in self.container.repositories()
        }
        return self

    async def close(self) -> None:
        """Finish the appends under way, then stop the followers and close the stores."""
        exits, self._exits, self._repositories = self._exits, None, None
        if exits is not None:
            await exits.aclose()

    def abandon(self) -> object:
        """In a forked child: let go of what the parent opened, without closing it, and return it."""
        from wowquery.wiring.start import forget

        inherited = self._exits, self._gateway
        self._exits = self._repositories = None
        forget(self.container)
        return inherited

    async def __aenter__(self) -> Self:
        return await self.open()

    async def __aexit__(self, *exception: object) -> None:
        await self.close()

    @asynccontextmanager
    async def lifespan(self, app: object = None) -> AsyncIterator[None]:
        """For `FastAPI(lifespan=plane.lifespan)`. One that is open already is left to its opener."""
        async with self if self._exits is None else nullcontext():
            yield

    def asgi(
        self, *, caller: "Resolver | None" = None, models: Iterable[ModelRef] | None = None
    ) -> "QueryApp":
        """The HTTP routes, to mount or to serve. They answer while the plane is open."""
        from wowquery.http.app import QueryApp

        app = QueryApp(self.lifespan, caller, models)
        if self._exits is not None and self._repositories is not None:
            app.start(self.container.routes, self._exits)
        self._apps.append(app)
        return app

    def blocking(self) -> "BlockingPlane":
        """The same API without `await`, for any number of threads."""
        return BlockingPlane(self)

    @property
    def settings(self) -> WowProperties:
        return self.container.settings()

    @property
    def api(self) -> QueryApi:
        return self._wired(self._api)

    @property
    def gateway(self) -> Gateway:
        """For transports of the application's own."""
        return self._wired(self._gateway)

    @outside_handlers
    async def append(
        self,
        model: AggregateRef,
        id: Identifier,
        events: Sequence[object],
        **options: Unpack[CommitOptions],
    ) -> Receipt:
        """Store one commit, and return once it is durable."""
        repository = self._repository(model)
        return await self._observer.write(
            "append", repository.model.name, repository.append(Commit(id, events, **options))
        )

    @outside_handlers
    async def append_all(
        self, model: AggregateRef, commits: Iterable[Commit] | AsyncIterable[Commit]
    ) -> Appended:
        """Store commits in order, in batches. If one fails, the error's `stored` counts those before it."""
        repository = self._repository(model)
        return await self._observer.write("append_all", repository.model.name, repository.append_all(commits))

    @outside_handlers
    async def start(
        self,
        model: AggregateRef,
        id: Identifier,
        args: Mapping[str, Any] | None = None,
        **options: Unpack[CommitOptions],
    ) -> Receipt:
        """Begin a workflow's run. It has run up to its first wait, and is durable, when this returns."""
        return await self.append(model, id, [self._workflow(model).start_event(args)], **options)

    @outside_handlers
    async def signal(
        self,
        model: AggregateRef,
        id: Identifier,
        name: str,
        args: Mapping[str, Any] | None = None,
        **options: Unpack[CommitOptions],
    ) -> Receipt:
        """Send an open run a signal. It has run up to its next wait when this returns."""
        return await self.append(model, id, [self._workflow(model).signal_event(name, args)], **options)

    async def load(
        self, model: AggregateType[S] | type | str, id: Identifier, *, tenant: Identifier | UnsetType = UNSET
    ) -> Snapshot[S] | None:
        """The latest row, deleted or not, unmasked and outside any scope: it is for commands."""
        return await self._repository(model).load(id, tenant)

    def commits(
        self, model: AggregateRef, *, after: int | None = None
    ) -> AsyncIterator[tuple[Committed, int]]:
        """Each commit with its position, unmasked, up to the end of the log: it is the outbox."""
        if after is not None and type(after) is not int:
            raise MalformedRequest.at("after", "invalid-value", f"{after!r} is not a position: give an int")
        return self._repository(model).commits(after or 0)

    @outside_handlers
    async def erase(
        self, model: AggregateRef, id: Identifier, *, tenant: Identifier | UnsetType = UNSET
    ) -> bool:
        """Remove an aggregate's data from the log, every generation and every copy. False if it had none."""
        repository = self._repository(model)
        return await self._observer.write("erase", repository.model.name, repository.erase(id, tenant))

    async def status(self) -> dict[str, ModelStatus]:
        return {name: await status_of(repository) for name, repository in self._open_repositories().items()}

    @outside_handlers
    async def rebuild(
        self,
        model: AggregateRef,
        *,
        reread: bool = False,
        on_progress: Callable[[int, int], None] | None = None,
    ) -> None:
        """Replay the log beside the live snapshots, then swap. `on_progress` gets a position and the head.

        A followed log is first copied again if its source was replaced, or if `reread`.
        """
        await self._repository(model).rebuild(on_progress, reread)

    async def verify(
        self, model: AggregateRef, *, on_progress: Callable[[int, int], None] | None = None
    ) -> list[Difference]:
        """Compare every snapshot, in every store, with a replay of the log, and give those that differ."""
        repository = self._repository(model)
        views = [each.view for each in repository.followers if each.view.generation.schema.kind == "snapshot"]
        async with repository.in_flight.call():
            return await SnapshotVerifier(repository.model, repository.log).differences(
                views, on_progress or (lambda *_: None)
            )

    @outside_handlers
    async def prune(self, model: AggregateRef) -> list[str]:
        """Drop the generations that no process has used for two minutes, and name them."""
        return await self._repository(model).prune()

    def _repository(self, model: AggregateType[S] | type | str) -> Repository[S]:
        repositories, name = self._open_repositories(), name_of(model)
        if name not in repositories:
            raise ModelError(
                f"{name} is not one of this plane's aggregate types: {', '.join(repositories) or 'none'}"
            )
        return repositories[name]

    def _workflow(self, given: AggregateRef) -> WorkflowType:
        model = self._repository(given).model
        if not isinstance(model, WorkflowType):
            raise ModelError(f"{model.name} is not a workflow: append events to it")
        return model

    def _open_repositories(self) -> dict[str, Repository[Any]]:
        refuse_inside_handler()
        if self._repositories is None:
            raise PlaneClosed("the plane is not open: use `async with`, or await its `open()`")
        return self._repositories

    def _wired(self, part: T | None) -> T:
        self._open_repositories()
        if part is None:
            raise SettingsError("wow.query.enabled is off, so this plane answers no queries")
        return part


class BlockingPlane:
    """Runs a plane on a thread of its own. It opens on first use, and again after a fork."""

    def __init__(self, plane: "QueryPlane") -> None:
        self._plane = plane
        self._portal: Portal | None = None
        self._process = os.getpid()
        self._closed = False
        # By process, since a fork can copy a lock that another thread holds.
        self._locks: dict[int, threading.Lock] = {}
        self._shell = shell = Shell(self._open_portal, lambda: plane)
        self.api = BlockingQueryApi(Shell(self._open_portal, lambda: plane.api))
        self.append = shell.calling(lambda it: it.append)
        self.start = shell.calling(lambda it: it.start)
        self.signal = shell.calling(lambda it: it.signal)
        self.commits = shell.iterating(lambda it: it.commits)
        self.erase = shell.calling(lambda it: it.erase)
        self.status = shell.calling(lambda it: it.status)
        self.rebuild = shell.calling(lambda it: it.rebuild)
        self.verify = shell.calling(lambda it: it.verify)
        self.prune = shell.calling(lambda it: it.prune)

    def append_all(self, model: AggregateRef, commits: Iterable[Commit]) -> Appended:
        # The iterable may use a connection that belongs to this thread, or this very plane.
        portal, plane = self._shell.reach()
        return portal.call_with(commits, lambda relayed: plane.append_all(model, relayed))

    def load(
        self, model: AggregateType[S] | type | str, id: Identifier, *, tenant: Identifier | UnsetType = UNSET
    ) -> Snapshot[S] | None:
        portal, plane = self._shell.reach()
        return portal.call(lambda: plane.load(model, id, tenant=tenant))

    def open(self) -> Self:
        self._closed = False
        self._open_portal()
        return self

    def close(self) -> None:
        with self._lock():
            portal, self._portal, self._closed = self._portal, None, True
            atexit.unregister(self.close)
            if portal is not None:
                try:
                    portal.call(self._plane.close)
                finally:
                    portal.close()

    def __enter__(self) -> Self:
        return self.open()

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _open_portal(self) -> Portal:
        portal = self._portal
        if portal is not None and self._process == os.getpid():
            return portal
        with self._lock():
            if self._closed:
                raise PlaneClosed("the plane is closed")
            if self._portal is None:
                portal = Portal()
                try:
                    portal.call(self._plane.open)
                except BaseException:
                    portal.call(self._plane.close)
                    portal.close()
                    raise
                self._portal = portal
                atexit.register(self.close)
            return self._portal

    def _lock(self) -> threading.Lock:
        lock = self._locks.setdefault(os.getpid(), threading.Lock())
        with lock:
            if self._process != os.getpid():
                _INHERITED.append((self._portal, self._plane.abandon()))
                self._portal, self._process = None, os.getpid()
        return lock


_INHERITED: list[object] = []
"""What a parent process had open. Closing it, or letting it be collected, would end the parent's sessions."""
