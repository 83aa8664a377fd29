"""The model of one class of aggregate."""

from collections.abc import Callable, Sequence
from typing import Any, Literal, TypedDict, TypeVar, Unpack, overload

from eventsourcing.application import Application
from eventsourcing.domain import BaseAggregate

from wowquery import AggregateType, Caller, ModelError, Violation
from wowquery.spi import Adopter, Identifier
from wowquery_eventsourcing.bodies import Bodies
from wowquery_eventsourcing.codec import MapperCodec
from wowquery_eventsourcing.fold import Mutation, mutate
from wowquery_eventsourcing.notifications import Notifications
from wowquery_eventsourcing.states import state_of
from wowquery_eventsourcing.streams import Scoping

A = TypeVar("A", bound=BaseAggregate[Any])
S = TypeVar("S")


class ModelOptions(TypedDict, total=False):
    """The keywords of `AggregateType` that are passed on."""

    revision: int
    ownership: Literal["owner", "none"]
    policy: Callable[[Caller], Any] | None
    indexes: Sequence[Sequence[str]]
    expose_events: bool


@overload
def follow(
    app: Application[Any],
    aggregate_class: type[A],
    *,
    name: str,
    state: type[S],
    tenant: Callable[[A], Identifier] | None = None,
    owner: Callable[[A], Identifier | None] | None = None,
    space: Callable[[A], Identifier | None] | None = None,
    allow_plaintext: bool = False,
    events: Sequence[type] = (),
    **options: Unpack[ModelOptions],
) -> AggregateType[S]: ...


@overload
def follow(
    app: Application[Any],
    aggregate_class: type[A],
    *,
    name: str,
    state: None = None,
    tenant: Callable[[A], Identifier] | None = None,
    owner: Callable[[A], Identifier | None] | None = None,
    space: Callable[[A], Identifier | None] | None = None,
    allow_plaintext: bool = False,
    events: Sequence[type] = (),
    **options: Unpack[ModelOptions],
) -> AggregateType[Any]: ...


def follow(
    app: Application[Any],
    aggregate_class: type[A],
    *,
    name: str,
    state: type[Any] | None = None,
    tenant: Callable[[A], Identifier] | None = None,
    owner: Callable[[A], Identifier | None] | None = None,
    space: Callable[[A], Identifier | None] | None = None,
    allow_plaintext: bool = False,
    events: Sequence[type] = (),
    **options: Unpack[ModelOptions],
) -> AggregateType[Any]:
    """A model of an application's aggregates of one class, or of its subclasses.

    The fields of `state` are read from the aggregate's attributes. Left out, it comes from the class's
    annotations and properties. `events` adds event classes that do not descend from the class's own `Event`.
    """
    scoping = Scoping(tenant, owner, space)
    _check(name, app, aggregate_class, scoping, allow_plaintext)
    state = state or state_of(aggregate_class)
    bodies = Bodies(aggregate_class, events)
    model = AggregateType[Any](
        name,
        state=state,
        events=bodies.classes,
        evolve=mutate,
        source=Notifications(app, aggregate_class, scoping),
        **options,
    )
    model.fold = Mutation(Adopter(state, "state"))
    model.event_codec = MapperCodec(name, app.mapper, bodies, model.event_codec)
    return model


def _check(name: str, app: object, aggregate_class: object, scoping: Scoping, allow_plaintext: bool) -> None:
    faults = [
        Violation(keyword, "invalid-value", "give a function of the aggregate")
        for keyword, function in scoping._asdict().items()
        if not (function is None or callable(function))
    ]
    if not (isinstance(aggregate_class, type) and issubclass(aggregate_class, BaseAggregate)):
        faults.append(Violation("aggregate_class", "invalid-value", "give a subclass of Aggregate"))
    if not isinstance(app, Application):
        faults.append(Violation("app", "invalid-value", "give an instance of Application"))
    elif app.mapper.cipher is not None and allow_plaintext is not True:
        reason = f"the application encrypts its events, but {name} would be stored in plain text"
        faults.append(Violation("allow_plaintext", "missing", f"{reason}: pass True if that is acceptable"))
    if faults:
        raise ModelError(violations=faults)
