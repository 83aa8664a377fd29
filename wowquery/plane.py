"""The plane, the one object that an application embeds: `QueryPlane`, and its twin `BlockingPlane`.

A plane opens and closes what `wiring` builds. It passes writes to each aggregate type's `Repository`, and
reads go through its `api`.
"""

import asyncio
import os
from collections.abc import AsyncIterable, AsyncIterator, Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, nullcontext
from dataclasses import replace
from datetime import datetime
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING, Any, Self, TypedDict, TypeVar, Unpack, cast

from msgspec import UNSET, UnsetType

from wowquery.api.blocking.bridge import Bridge, Opening, PlaneRunner
from wowquery.api.blocking.readers import BlockingQueryApi
from wowquery.api.query_api import QueryApi
from wowquery.errors import MalformedRequest, ModelError, PlaneClosed, SettingsError
from wowquery.gateway.gateway import Gateway
from wowquery.handlers.workflows.workflow_type import WorkflowType
from wowquery.model.aggregate import AggregateRef, AggregateType, Model, ModelRef, model_of, name_of
from wowquery.model.commits import Appended, Commit, Committed, FromModel, Receipt
from wowquery.model.decisions import CommitOf, Decide, decision_of
from wowquery.model.identifiers import Identifier, Nobody
from wowquery.model.named_queries.guard import outside_handlers, refuse_inside_handler
from wowquery.model.results import Snapshot
from wowquery.repository import ModelRepository, Repository
from wowquery.repository.commands import MOST_TOGETHER, Commands
from wowquery.repository.status import ModelStatus, status_of
from wowquery.repository.subscription_status import SubscriptionStatus
from wowquery.repository.verify import Difference
from wowquery.settings import WowProperties
from wowquery.subscriptions.declaration import Handler, RewindTarget, Subscription, SubscriptionOptions

if TYPE_CHECKING:
    from wowquery.http.app import QueryApp
    from wowquery.http.authentication import Resolver
    from wowquery.subscriptions.registry import Subscriptions
    from wowquery.wiring.container import Container

E = TypeVar("E")
H = TypeVar("H", bound=Handler)
S = TypeVar("S")
T = TypeVar("T")


class CommandOptions(TypedDict, total=False):
    """The keywords that `execute` passes on to the `Commit` of its aggregate."""

    tenant: Identifier | UnsetType
    owner: Identifier | Nobody | UnsetType
    space: Identifier | Nobody | UnsetType
    time: datetime | None
    request_id: Identifier | None
    operator: Identifier | None


class CommitOptions(CommandOptions, total=False):
    """The keywords that `append`, `start` and `signal` pass on to the `Commit` that they store."""

    expected_version: int | None


class QueryPlane:
    """Appends to aggregates and answers queries about them, from `open` to `close`, on one event loop.

    With no `models` it takes those that the modules in `wow.models` define. With no `settings` it loads them
    from the working directory and the environment. Give a `container` to replace some of its parts, and a
    `clock` to decide what time it is.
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
        self._repositories: dict[str, ModelRepository[Any]] | None = None
        self._gateway: Gateway | None = None
        self._api: QueryApi | None = None
        self._apps: list[QueryApp] = []
        self._declared: dict[str, tuple[Subscription, Handler]] = {}
        self._subscriptions: Subscriptions | None = None
        self.opening: Opening | None = None
        """The process and the event loop in which the plane is open, if it is."""

    async def open(self) -> Self:
        """Open the stores, check the models against them, and start the followers. `async with` does this.

        A start that fails closes what it had opened. A plane that has been closed may be opened again.
        """
        from wowquery.wiring.start import start

        if self._exits is not None:
            raise SettingsError("the plane is open already: open it once, and share it")
        self._exits = AsyncExitStack()
        try:
            await start(self.container, self._exits)
            self._gateway, self._api = self.container.gateway(), self.container.api()
            if self._gateway is not None:
                self._exits.callback(self._gateway.close)
            self._commands = Commands(self._repository)
            self._exits.push_async_callback(self._commands.close)
            self._observer = self.container.observer()
            for app in self._apps:
                app.start(self.container.routes, self._exits)
            self._subscriptions = self.container.subscriptions()
            for declared in list(self._declared.values()):
                self._subscriptions.add(*declared)
            await self._subscriptions.open()
        except BaseException:
            await self.close()
            raise
        self.opening = Opening(os.getpid(), asyncio.get_running_loop())
        self._repositories = {
            repository.model.name: repository for repository in self.container.model_repositories()
        }
        return self

    async def close(self) -> None:
        """Finish the deliveries and appends under way, then stop the followers and close the stores."""
        try:
            if self._subscriptions is not None:
                await self._subscriptions.close()
        finally:
            exits = self._exits
            self._exits = self._repositories = self._subscriptions = self.opening = None
            if exits is not None:
                await exits.aclose()

    def abandon(self) -> object:
        """In a forked child, let go of what the parent opened without closing it, so that `open` works.

        Keep what this returns: if it were collected, that would end the parent's database sessions.
        """
        from wowquery.wiring.start import reset_parts

        inherited = self._exits, self._gateway, self._subscriptions
        self._exits = self._repositories = self._subscriptions = self.opening = None
        reset_parts(self.container)
        return inherited

    async def __aenter__(self) -> Self:
        return await self.open()

    async def __aexit__(self, *exception: object) -> None:
        await self.close()

    @asynccontextmanager
    async def lifespan(self, app: object = None) -> AsyncIterator[None]:
        """Keep the plane open while an ASGI application runs: `FastAPI(lifespan=plane.lifespan)`.

        A plane that is open already is left for its opener to close.
        """
        async with self if self._exits is None else nullcontext():
            yield

    def asgi(
        self, *, caller: "Resolver | None" = None, models: Iterable[ModelRef] | None = None
    ) -> "QueryApp":
        """The HTTP routes as an ASGI application, to mount or to serve. They answer while the plane is open.

        `caller` finds the `Caller` of a request, and `models` limits the routes to those models.
        """
        from wowquery.http.app import QueryApp

        app = QueryApp(self.lifespan, caller, models)
        if self._exits is not None and self._repositories is not None:
            app.start(self.container.routes, self._exits)
        self._apps.append(app)
        return app

    def blocking(self) -> "BlockingPlane":
        """This plane's API without `await`, for any number of threads."""
        return BlockingPlane(self)

    @property
    def has_subscriptions(self) -> bool:
        """Whether `subscribe` has been given a handler."""
        return bool(self._declared)

    @property
    def settings(self) -> WowProperties:
        """The settings in force. If none were given, they are loaded on first use."""
        return self.container.settings()

    @property
    def api(self) -> QueryApi:
        """Gives readers: `api.of(caller)` for a user's queries, `api.trusted()` for your own."""
        return self._query_part(self._api)

    @property
    def gateway(self) -> Gateway:
        """The gateway that every read goes through, for building a transport of your own."""
        return self._query_part(self._gateway)

    @outside_handlers
    async def append(
        self,
        model: AggregateType[Any, E] | type | str,
        id: Identifier,
        events: Sequence[E] | FromModel[E],
        **options: Unpack[CommitOptions],
    ) -> Receipt:
        """Store the events as one commit of an aggregate, and return once it is durable.

        The keywords are those of `Commit`. The receipt has the aggregate's new version and the commit's
        position in the log.
        """
        repository = self._repository(model)
        return await self._observer.write(
            "append", repository.model.name, repository.append(Commit(id, cast("Any", events), **options))
        )

    @outside_handlers
    async def append_all(
        self,
        model: AggregateType[Any, E] | type | str,
        commits: Iterable[Commit[E]] | AsyncIterable[Commit[E]] | FromModel[E],
    ) -> Appended:
        """Store many commits in order, in batches, and count those that were stored and skipped.

        If one fails, the error's `stored` counts those before it.
        """
        repository = self._repository(model)
        return await self._observer.write(
            "append_all", repository.model.name, repository.append_all(cast("Any", commits))
        )

    @outside_handlers
    async def append_together(self, commits: Iterable[CommitOf]) -> list[Receipt]:
        """Store `(model, Commit)` pairs in one write, all or none, and return their receipts in that order.

        The models' logs must be in one store. A `request_id` on any of the commits makes it safe to repeat.
        """
        self._open_repositories()
        group = self._commands.group_of(commits)
        names = "+".join(sorted(writer.model.name for writer in group.keys))
        return await self._observer.write("append_together", names, self._commands.append_together(group))

    @outside_handlers
    async def execute(
        self,
        model: AggregateType[S, E] | type | str,
        id: Identifier,
        decide: Decide[S, E],
        *,
        attempts: int = 10,
        **options: Unpack[CommandOptions],
    ) -> Receipt | None:
        """Run a command: load an aggregate's row, or `None`, and append the events that `decide(row)` gives.

        If the aggregate has changed meanwhile, it loads and decides again, `attempts` times in all. `decide`
        may be async, and its list may hold `(model, Commit)` pairs, which are stored with the events.

        It returns `None` if there are no events. A `request_id` that is stored already gives its first
        receipt, and `decide` is not called. The other keywords are those of `Commit`.
        """
        repository = self._repository(model)
        command = self._commands.execute(repository, Commit(id, (), **options), decide, attempts)
        return await self._observer.write("execute", repository.model.name, command)

    @outside_handlers
    async def start(
        self,
        model: AggregateRef,
        id: Identifier,
        args: Mapping[str, Any] | None = None,
        **options: Unpack[CommitOptions],
    ) -> Receipt:
        """Begin a run of a workflow. When this returns, it has run up to its first wait, and is durable.

        If an engine runs the workflow, the engine has stored the start, and the receipt has version 0.
        """
        if runs := self._repository(model).engine_runs:
            started = runs.start(Commit(id, (), **options), args)
            return await self._observer.write("start", name_of(model), started)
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
        """Send a signal to an open run of a workflow. When this returns, it has run up to its next wait.

        If an engine runs the workflow, the engine has stored the signal, and the receipt has version 0.
        """
        if runs := self._repository(model).engine_runs:
            sent = runs.signal(Commit(id, (), **options), name, args)
            return await self._observer.write("signal", name_of(model), sent)
        return await self.append(model, id, [self._workflow(model).signal_event(name, args)], **options)

    async def load(
        self,
        model: AggregateType[S] | type | str,
        id: Identifier,
        *,
        tenant: Identifier | UnsetType = UNSET,
    ) -> Snapshot[S] | None:
        """An aggregate's latest snapshot, for a command to decide on. `None` if it has none.

        Unlike a query, this finds a deleted aggregate too, masks nothing and applies no scope.
        """
        return await self._repository(model).load(id, tenant)

    def commits(
        self, model: AggregateRef, *, after: int | None = None
    ) -> AsyncIterator[tuple[Committed, int]]:
        """Iterate over the log, from `after` to its end, as pairs of a commit and its position.

        Nothing is masked. Keep the last position and pass it as `after`, and the log serves as an outbox.
        """
        if after is not None and type(after) is not int:
            raise MalformedRequest.at("after", "invalid-value", f"{after!r} is not a position: give an int")
        return self._repository(model).commits(after or 0)

    def subscribe(
        self,
        name: str,
        models: Iterable[AggregateRef] | AggregateRef,
        **options: Unpack[SubscriptionOptions],
    ) -> Callable[[H], H]:
        """Decorate a function, async or plain, to have it called with each commit of these aggregate types.

        Delivery is at least once, in the store's order, by one process at a time. The store keeps its place
        under `name`. It may be declared before or after the plane opens. Nothing is masked.

        - `start`: where it begins the first time that it runs, `"beginning"` (the default) or `"now"`.
        - `on_error`: with `"retry"` (the default), a commit that fails is tried until it succeeds. With
          `"park"`, its aggregate is set aside after `attempts` tries (5), and the others go on.
        - `erasures`: also deliver a commit with no events that is `erased` or `redacted`, for each of those.
        """
        declared = Subscription.checked(name, models, options)

        def add(handler: H) -> H:
            declared.check_handler(handler)
            if name in self._declared:
                raise ModelError(f"two subscriptions are named {name}: rename one")
            if self._subscriptions is not None:
                self._subscriptions.add(declared, handler)
            self._declared[name] = declared, handler
            return handler

        return add

    async def subscriptions(self) -> dict[str, SubscriptionStatus]:
        """The lag, error and parked aggregates of each subscription in the stores, whoever declares it."""
        return await self._open_subscriptions().statuses()

    @outside_handlers
    async def retry_subscription(self, name: str) -> None:
        """Have a subscription try its failing commit at once, and each parked aggregate once more.

        It returns once the request is stored. A process that has the handler does the work.
        """
        await self._open_subscriptions().retry(name)

    @outside_handlers
    async def rewind_subscription(self, name: str, to: RewindTarget = "beginning") -> None:
        """Have a subscription go on from `"beginning"`, from `"now"`, or after `{model: position}`."""
        await self._open_subscriptions().rewind(name, to)

    @outside_handlers
    async def remove_subscription(self, name: str) -> None:
        """Delete the checkpoint of a subscription that no process has declared for two minutes."""
        await self._open_subscriptions().remove(name)

    @outside_handlers
    async def erase(
        self, model: AggregateRef, id: Identifier, *, tenant: Identifier | UnsetType = UNSET
    ) -> bool:
        """Remove an aggregate's data from the log, every generation and every copy. False if it had none."""
        repository = self._repository(model)
        return await self._observer.write("erase", repository.model.name, repository.erase(id, tenant))

    @outside_handlers
    async def redact(
        self,
        model: AggregateRef,
        id: Identifier,
        rewrite: Callable[[Any], object],
        *,
        tenant: Identifier | UnsetType = UNSET,
    ) -> bool:
        """Replace each of an aggregate's stored events by `rewrite(event)`, and fold it again everywhere.

        Versions and times stay, and what was replaced is as gone as after `erase`. Like `evolve`, `rewrite`
        may run more than once for an event. False if there is no such aggregate.
        """
        repository = self._repository(model)
        return await self._observer.write(
            "redact", repository.model.name, repository.redact(id, tenant, rewrite)
        )

    @outside_handlers
    async def erase_tenant(self, tenant: Identifier) -> int:
        """Erase every aggregate that a tenant has now, in every log of the stores, and return their number.

        If this process dies meanwhile, another finishes the work.
        """
        self._open_repositories()
        return await self._observer.write("erase_tenant", "*", self.container.tenant_eraser().erase(tenant))

    async def status(self) -> dict[str, ModelStatus]:
        """The state of each aggregate type and projection, by name: its lag, and what is set aside."""
        subscriptions = (await self.subscriptions()).values()
        return {
            name: replace(
                await status_of(repository),
                subscriptions=tuple(it for it in subscriptions if name in it.positions),
            )
            for name, repository in self._open_repositories().items()
        }

    @outside_handlers
    async def rebuild(
        self,
        model: AggregateRef,
        *,
        reread: bool = False,
        on_progress: Callable[[int, int], None] | None = None,
    ) -> None:
        """Build a model's snapshots and event records again from its log, and swap them for the live ones.

        `on_progress` gets a position and the head. If the model follows a source, that is first imported
        again if it was restored or renumbered, or if `reread` is set.
        """
        await self._model_repository(model).rebuild(on_progress, reread)

    async def verify(
        self, model: AggregateRef, *, on_progress: Callable[[int, int], None] | None = None
    ) -> list[Difference]:
        """Compare every snapshot, in every store, with a replay of the log, and give those that differ."""
        return await self._model_repository(model).verify(on_progress or (lambda *_: None))

    @outside_handlers
    async def prune(self, model: AggregateRef) -> list[str]:
        """Drop a model's generations that no process has used for two minutes, and return their names."""
        return await self._model_repository(model).prune()

    def _repository(self, model: AggregateType[S] | type | str) -> Repository[S]:
        if not isinstance(found := self._model_repository(model), Repository):
            raise ModelError(
                f"{found.model.name} is a projection, which has no log: write to its sources, query its rows"
            )
        return found

    def _model_repository(self, model: AggregateType[S] | type | str) -> ModelRepository[S]:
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

    def _open_repositories(self) -> dict[str, ModelRepository[Any]]:
        refuse_inside_handler()
        if self._repositories is None:
            raise PlaneClosed("the plane is not open: use `async with`, or await its `open()`")
        return self._repositories

    def _open_subscriptions(self) -> "Subscriptions":
        self._open_repositories()
        assert self._subscriptions is not None
        return self._subscriptions

    def _query_part(self, part: T | None) -> T:
        """A part that exists only if queries are enabled. Raises if not, or if the plane is closed."""
        self._open_repositories()
        if part is None:
            raise SettingsError("wow.query.enabled is off, so this plane answers no queries")
        return part


class BlockingPlane:
    """A `QueryPlane` without `await`, for any number of threads. `QueryPlane.blocking()` gives one.

    The plane runs on a thread of its own. It opens on first use, opens anew in a forked child, and closes at
    exit. If async code has opened the plane already, it is used where it runs, and left for that code to
    close. Each method takes the same arguments as its twin on `QueryPlane`, and forwards to it.
    """

    def __init__(self, plane: QueryPlane) -> None:
        self.async_plane = plane
        """The `QueryPlane` that it forwards to."""
        self._runner = PlaneRunner(plane, lambda: plane.container.models())
        self._bridge = Bridge(self._runner.loop, lambda: plane)
        self._api = BlockingQueryApi(Bridge(self._runner.loop, lambda: plane.api))

    def open(self) -> Self:
        """Open the plane now, and not on its first use. After `close`, only this opens it again."""
        self._runner.open()
        return self

    def close(self) -> None:
        """Finish the deliveries and appends under way, then stop the followers and close the stores."""
        self._runner.close()

    def __enter__(self) -> Self:
        return self.open()

    def __exit__(self, *exception: object) -> None:
        self.close()

    @property
    def api(self) -> BlockingQueryApi:
        """Gives readers: `api.of(caller)` for a user's queries, `api.trusted()` for your own."""
        return self._api

    def append(
        self,
        model: AggregateType[Any, E] | type | str,
        id: Identifier,
        events: Sequence[E] | FromModel[E],
        **options: Unpack[CommitOptions],
    ) -> Receipt:
        """Store the events as one commit of an aggregate, and return once it is durable.

        See `QueryPlane.append` for more.
        """
        return self._bridge.call(lambda it: it.append(model, id, events, **options))

    def append_all(
        self, model: AggregateType[Any, E] | type | str, commits: Iterable[Commit[E]] | FromModel[E]
    ) -> Appended:
        """Store many commits in order, in batches, and count those that were stored and skipped.

        See `QueryPlane.append_all` for more.
        """
        # Iterated here, since it may use a connection that belongs to this thread, or this very plane.
        loop, plane = self._bridge.connect()
        return loop.feed(cast("Any", commits), lambda fed: plane.append_all(model, fed))

    def append_together(self, commits: Iterable[CommitOf]) -> list[Receipt]:
        """Store `(model, Commit)` pairs in one write, all or none, and return their receipts in that order.

        See `QueryPlane.append_together` for more.
        """
        # Iterated here, as for `append_all`.
        listed = list(islice(commits, MOST_TOGETHER + 1)) if isinstance(commits, Iterable) else commits
        return self._bridge.call(lambda it: it.append_together(listed))

    def execute(
        self,
        model: AggregateType[S, E] | type | str,
        id: Identifier,
        decide: Decide[S, E],
        *,
        attempts: int = 10,
        **options: Unpack[CommandOptions],
    ) -> Receipt | None:
        """Run a command: load an aggregate's row, or `None`, and append the events that `decide(row)` gives.

        `decide` runs on the calling thread, so it may use this plane. See `QueryPlane.execute` for more.
        """
        loop, plane = self._bridge.connect()
        return loop.call_with(
            partial(decision_of, decide),
            lambda on_caller: plane.execute(model, id, on_caller, attempts=attempts, **options),
        )

    def start(
        self,
        model: AggregateRef,
        id: Identifier,
        args: Mapping[str, Any] | None = None,
        **options: Unpack[CommitOptions],
    ) -> Receipt:
        """Begin a run of a workflow. When this returns, it has run up to its first wait, and is durable."""
        return self._bridge.call(lambda it: it.start(model, id, args, **options))

    def signal(
        self,
        model: AggregateRef,
        id: Identifier,
        name: str,
        args: Mapping[str, Any] | None = None,
        **options: Unpack[CommitOptions],
    ) -> Receipt:
        """Send a signal to an open run of a workflow. When this returns, it has run up to its next wait."""
        return self._bridge.call(lambda it: it.signal(model, id, name, args, **options))

    def load(
        self,
        model: AggregateType[S] | type | str,
        id: Identifier,
        *,
        tenant: Identifier | UnsetType = UNSET,
    ) -> Snapshot[S] | None:
        """An aggregate's latest snapshot, for a command to decide on. `None` if it has none.

        See `QueryPlane.load` for more.
        """
        return self._bridge.call(lambda it: it.load(model, id, tenant=tenant))

    def commits(self, model: AggregateRef, *, after: int | None = None) -> Iterator[tuple[Committed, int]]:
        """Iterate over the log, from `after` to its end, as pairs of a commit and its position.

        See `QueryPlane.commits` for more.
        """
        return self._bridge.iterate(lambda it: it.commits(model, after=after))

    def subscribe(
        self,
        name: str,
        models: Iterable[AggregateRef] | AggregateRef,
        **options: Unpack[SubscriptionOptions],
    ) -> Callable[[H], H]:
        """Decorate a function, async or plain, to have it called with each commit of these aggregate types.

        This does not open the plane, and only an open one delivers. See `QueryPlane.subscribe` for more.
        """
        return self.async_plane.subscribe(name, models, **options)

    def subscriptions(self) -> dict[str, SubscriptionStatus]:
        """The lag, error and parked aggregates of each subscription in the stores, whoever declares it."""
        return self._bridge.call(lambda it: it.subscriptions())

    def retry_subscription(self, name: str) -> None:
        """Have a subscription try its failing commit at once, and each parked aggregate once more.

        See `QueryPlane.retry_subscription` for more.
        """
        self._bridge.call(lambda it: it.retry_subscription(name))

    def rewind_subscription(self, name: str, to: RewindTarget = "beginning") -> None:
        """Have a subscription go on from `"beginning"`, from `"now"`, or after `{model: position}`."""
        self._bridge.call(lambda it: it.rewind_subscription(name, to))

    def remove_subscription(self, name: str) -> None:
        """Delete the checkpoint of a subscription that no process has declared for two minutes."""
        self._bridge.call(lambda it: it.remove_subscription(name))

    def erase(self, model: AggregateRef, id: Identifier, *, tenant: Identifier | UnsetType = UNSET) -> bool:
        """Remove an aggregate's data from the log, every generation and every copy. False if it had none."""
        return self._bridge.call(lambda it: it.erase(model, id, tenant=tenant))

    def redact(
        self,
        model: AggregateRef,
        id: Identifier,
        rewrite: Callable[[Any], object],
        *,
        tenant: Identifier | UnsetType = UNSET,
    ) -> bool:
        """Replace each of an aggregate's stored events by `rewrite(event)`, and fold it again everywhere.

        See `QueryPlane.redact` for more.
        """
        return self._bridge.call(lambda it: it.redact(model, id, rewrite, tenant=tenant))

    def erase_tenant(self, tenant: Identifier) -> int:
        """Erase every aggregate that a tenant has now, in every log of the stores, and return their number.

        See `QueryPlane.erase_tenant` for more.
        """
        return self._bridge.call(lambda it: it.erase_tenant(tenant))

    def status(self) -> dict[str, ModelStatus]:
        """The state of each aggregate type and projection, by name: its lag, and what is set aside."""
        return self._bridge.call(lambda it: it.status())

    def rebuild(
        self,
        model: AggregateRef,
        *,
        reread: bool = False,
        on_progress: Callable[[int, int], None] | None = None,
    ) -> None:
        """Build a model's snapshots and event records again from its log, and swap them for the live ones.

        See `QueryPlane.rebuild` for more.
        """
        self._bridge.call(lambda it: it.rebuild(model, reread=reread, on_progress=on_progress))

    def verify(
        self, model: AggregateRef, *, on_progress: Callable[[int, int], None] | None = None
    ) -> list[Difference]:
        """Compare every snapshot, in every store, with a replay of the log, and give those that differ."""
        return self._bridge.call(lambda it: it.verify(model, on_progress=on_progress))

    def prune(self, model: AggregateRef) -> list[str]:
        """Drop a model's generations that no process has used for two minutes, and return their names."""
        return self._bridge.call(lambda it: it.prune(model))
