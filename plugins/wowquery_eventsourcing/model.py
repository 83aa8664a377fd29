"""The model of one class of aggregate."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Literal, Self, TypedDict, TypeVar, Unpack, overload

from eventsourcing.application import Application, project_aggregate
from eventsourcing.domain import BaseAggregate
from eventsourcing.persistence import Mapper

from wowquery import AggregateType, Caller, ModelError, Violation
from wowquery.model.codec.foreign_objects import ObjectConverter
from wowquery.model.identifiers import Identifier
from wowquery.model.versions.code_digest import Whole
from wowquery.model.versions.description import ModelDescription
from wowquery_eventsourcing.classifiers import AggregateClassifier, FirstEventClassifier, StreamClassifier
from wowquery_eventsourcing.codec import MapperCodec
from wowquery_eventsourcing.commits import ScopeFunctions
from wowquery_eventsourcing.fold import Projector, ProjectorFold, mutate
from wowquery_eventsourcing.introspection import (
    EventBodies,
    derive_state_class,
    find_event_classes,
    with_subclasses,
)
from wowquery_eventsourcing.source import ApplicationSource

A = TypeVar("A")
S = TypeVar("S")


class ModelOptions(TypedDict, total=False):
    """The keywords of `AggregateType` that are passed on."""

    revision: int
    track_code: bool
    former_names: Sequence[str]
    not_sensitive: Sequence[str]
    ownership: Literal["owner", "none"]
    policy: Callable[[Caller], Any] | None
    indexes: Sequence[Sequence[str]]
    expose_events: bool


class FollowedAggregate(AggregateType[Any]):
    """A model whose events an application's mapper decodes."""

    def for_store(self, stored_name: str, description: ModelDescription) -> Self:
        model = super().for_store(stored_name, description)
        if model is not self and isinstance(self.event_codec, MapperCodec):
            model.event_codec = self.event_codec.with_bodies_by(model._make_event_codec())
        return model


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
    projector: Projector = project_aggregate,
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
    projector: Projector = project_aggregate,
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
    projector: Projector = project_aggregate,
    **options: Unpack[ModelOptions],
) -> AggregateType[Any]:
    """A model of an application's aggregates of one class, or of its subclasses.

    The fields of `state` are read from the aggregate's attributes. Left out, it comes from the class's
    annotations and properties. `events` adds event classes that cannot be found from the class.
    `projector` is the `projector_func` that the application gives its repository.
    """
    scoping = ScopeFunctions(tenant, owner, space)
    _check(name, app, aggregate_class, scoping, allow_plaintext)
    classes = list(dict.fromkeys([*find_event_classes(aggregate_class), *events]))
    origins = _origins(app, aggregate_class, classes, projector)
    state = state or derive_state_class(aggregate_class)
    bodies = EventBodies(classes)
    aggregates = [aggregate_class, *_in_order(list(with_subclasses(aggregate_class))[1:])]
    decoding = [*map(Whole, _in_order(classes)), *_mapping_code(app.mapper)]
    folding = [*map(Whole, aggregates), projector]
    model = FollowedAggregate(
        name,
        state=state,
        events=bodies.classes,
        evolve=partial(mutate, projector),
        source=ApplicationSource(app, aggregates, origins, projector, scoping, [*decoding, *folding]),
        **options,
    )
    model.fold = ProjectorFold(projector, ObjectConverter(state, "state"))
    model.event_codec = MapperCodec(name, app.mapper, bodies, model.event_codec)
    model.code_of_events.extend(decoding)
    model.code_of_state.extend([*decoding, *folding])
    return model


def _in_order(classes: Sequence[type]) -> list[type]:
    """One that does not depend on that of the imports."""
    return sorted(set(classes), key=lambda cls: (cls.__qualname__, cls.__module__))


def _mapping_code(mapper: Mapper[Any]) -> list[object]:
    """Classes alone, as an instance may hold a key."""
    transcodings = getattr(mapper.transcoder, "names", {})
    parts = [mapper, mapper.transcoder, *(transcodings[name] for name in sorted(transcodings))]
    return [Whole(type(part)) for part in parts]


def _origins(
    app: Application[Any], aggregate_class: type, classes: Sequence[type], projector: object
) -> StreamClassifier:
    mutates = all(hasattr(cls, "mutate") for cls in classes)
    if not callable(projector) or (projector is project_aggregate and not mutates):
        raise ModelError.at("projector", "invalid-value", "give the repository's projector_func")
    if issubclass(aggregate_class, BaseAggregate):
        return AggregateClassifier(app.mapper, aggregate_class)
    if not classes:
        raise ModelError.at("aggregate_class", "invalid-value", "give a subclass of Aggregate, or events=")
    return FirstEventClassifier(classes)


def _check(
    name: str, app: object, aggregate_class: object, scoping: ScopeFunctions, allow_plaintext: bool
) -> None:
    faults = [
        Violation(keyword, "invalid-value", "give a function of the aggregate")
        for keyword, function in scoping._asdict().items()
        if not (function is None or callable(function))
    ]
    if not isinstance(aggregate_class, type):
        faults.append(Violation("aggregate_class", "invalid-value", "give the class of the aggregates"))
    if not isinstance(app, Application):
        faults.append(Violation("app", "invalid-value", "give an instance of Application"))
    elif app.mapper.cipher is not None and allow_plaintext is not True:
        reason = f"the application encrypts its events, but {name} would be stored in plain text"
        faults.append(Violation("allow_plaintext", "missing", f"{reason}: pass True if that is acceptable"))
    if faults:
        raise ModelError(violations=faults)
