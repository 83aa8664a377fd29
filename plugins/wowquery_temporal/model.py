"""`workflows`, which declares the model of one Temporal workflow's runs."""

from collections.abc import Callable, Collection, Sequence
from contextlib import AbstractAsyncContextManager, nullcontext
from datetime import timedelta
from functools import partial
from typing import Any, Literal, cast

from temporalio import workflow

from wowquery import Caller, ModelError
from wowquery.model.identifiers import listed_names
from wowquery.spi.engine import EngineWorkflow, WorkflowEngine
from wowquery.spi.source import Reading
from wowquery_temporal.connection import ClientFactory, ClientGiven, Connection
from wowquery_temporal.definition import WorkflowDefinition
from wowquery_temporal.engine import TemporalEngine
from wowquery_temporal.listing import Pace
from wowquery_temporal.runs import DeclaredAttributes, RunReader, RunSeen, RunState, type_name


def workflows(
    client: ClientGiven,
    cls: type,
    *,
    name: str,
    tenant: str | None = None,
    owner: str | None = None,
    space: str | None = None,
    attributes: DeclaredAttributes = (),
    task_queue: str | None = None,
    namespace: str | None = None,
    safe: Collection[str] = (),
    revealed: Collection[str] = (),
    interval: timedelta = timedelta(seconds=1),
    overlap: timedelta = timedelta(seconds=5),
    sweep: int = 100,
    ownership: Literal["owner", "none"] = "owner",
    policy: Callable[[Caller], Any] | None = None,
    indexes: Sequence[Sequence[str]] = (),
    former_names: Sequence[str] = (),
    not_sensitive: Sequence[str] = (),
) -> EngineWorkflow[RunState]:
    """A model of the runs of a Temporal workflow class, to ask, start, signal and list.

        orders = workflows(client, OrderWorkflow, name="shop.fulfilment", tenant="Tenant")

    - `client`: a `Client`, a server's `host:port` with its `namespace`, or a function that makes a client.
    - `tenant`, `owner`, `space`: the search attributes that hold them. Nobody sees a run without its tenant.
    - `attributes`: the search attributes to list, as types by name or as `SearchAttributeKey`s.
    - `task_queue`: where `plane.start` starts a run.
    - `safe`, `revealed`: the queries that may be asked though the workflow takes sensitive values.
    - `interval`: the pause between two passes, in which the listing asks Temporal what has changed.
    - `overlap`: how far before the last pass each one looks, for starts and closes that show late.
    - `sweep`: how many open runs each pass reads again, for search attributes that have changed.

    The other keywords are as for `AggregateType`. A wrong declaration raises `ModelError`.
    """
    if workflow.unsafe.in_sandbox():
        # A worker is importing the workflow's module again, for one run, which has no use for a model.
        return cast("EngineWorkflow[RunState]", None)
    for keyword, duration in (("interval", interval), ("overlap", overlap)):
        if not (isinstance(duration, timedelta) and duration > timedelta()):
            raise ModelError(f"{name}: {keyword} must be a timedelta above zero")
    if type(sweep) is not int or not 0 < sweep <= 1000:
        raise ModelError(f"{name}: sweep must be a whole number from 1 to 1000")
    if not (task_queue is None or (isinstance(task_queue, str) and task_queue)):
        raise ModelError(f"{name}: task_queue must be the name of a task queue")
    scope = {"tenant": tenant, "owner": owner, "space": space}
    reader = RunReader(name, {role: it for role, it in scope.items() if it is not None}, attributes)
    definition, pace = WorkflowDefinition(name, cls), Pace(interval, overlap, sweep)
    model: EngineWorkflow[RunState] = EngineWorkflow(
        name,
        state=reader.state_class,
        events=[RunSeen],
        evolve=partial(_evolve, reader),
        source=TemporalSource(ClientFactory(name, client, namespace), definition, reader, pace, task_queue),
        ownership=ownership,
        policy=policy,
        indexes=indexes,
        former_names=former_names,
        not_sensitive=not_sensitive,
        engine="Temporal",
        scope=reader.scope,
        secrets=definition.secrets(),
    )
    definition.add_queries(
        model.queries, listed_names(safe, "safe", "stage"), listed_names(revealed, "revealed", "stage")
    )
    return model


class TemporalSource:
    """The `Connector` that gives each plane its own `TemporalEngine` for a model."""

    def __init__(
        self,
        clients: ClientFactory,
        definition: WorkflowDefinition,
        reader: RunReader,
        pace: Pace,
        task_queue: str | None,
    ) -> None:
        self._clients = clients
        self._definition = definition
        self._reader = reader
        self._pace = pace
        self._task_queue = task_queue

    def connect(self, model: EngineWorkflow[RunState]) -> AbstractAsyncContextManager[WorkflowEngine]:
        """As `Connector.connect`. A client has nothing to close."""
        connection = Connection(model.name, self._clients)
        return nullcontext(
            TemporalEngine(model, self._definition, connection, self._reader, self._pace, self._task_queue)
        )

    def reading(self, model: EngineWorkflow[RunState]) -> Reading:
        """What decides the rows, so that the runs are listed again when any of it changes."""
        types = ", ".join(f"{name}: {type_name(it)}" for name, it in sorted(self._reader.types.items()))
        selection = {"workflow": self._definition.type_name, "attributes": types, **self._reader.scope}
        return Reading(selection, finds_tenants="tenant" in self._reader.scope)


def _evolve(reader: RunReader, state: RunState | None, seen: RunSeen) -> RunState:
    return reader.state_of(seen)
