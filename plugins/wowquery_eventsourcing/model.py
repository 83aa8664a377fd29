"""`follow`, which makes an aggregate type that follows one class of aggregate in an application."""

from collections.abc import Callable, Sequence
from typing import Any, Literal, Self, TypedDict, TypeVar, Unpack, overload

from eventsourcing.application import Application, project_aggregate
from eventsourcing.domain import BaseAggregate
from eventsourcing.persistence import Mapper

from wowquery import AggregateType, Caller, ModelError, Violation
from wowquery.model.identifiers import Identifier
from wowquery.model.versions.code_digest import Whole
from wowquery.model.versions.description import ModelDescription
from wowquery_eventsourcing.classifiers import AggregateClassifier, FirstEventClassifier, StreamClassifier
from wowquery_eventsourcing.codec import MapperCodec
from wowquery_eventsourcing.commits import ScopeFunctions
from wowquery_eventsourcing.fold import Projector, ProjectorFold, mutate, step_of
from wowquery_eventsourcing.introspection import (
    EventBodies,
    find_event_classes,
    with_subclasses,
)
from wowquery_eventsourcing.source import ApplicationSource
from wowquery_eventsourcing.states import derive_state_class, state_reader

A = TypeVar("A")
S = TypeVar("S")


class ModelOptions(TypedDict, total=False):
    """The keywords that `follow` passes on to `AggregateType`."""

    revision: int
    track_code: bool
    former_names: Sequence[str]
    not_sensitive: Sequence[str]
    ownership: Literal["owner", "none"]
    policy: Callable[[Caller], Any] | None
    indexes: Sequence[Sequence[str]]
    expose_events: bool


class FollowedAggregate(AggregateType[Any]):
    """The aggregate type that `follow` makes. The application's own mapper decodes its events."""

    def for_store(self, stored_name: str, description: ModelDescription) -> Self:
        """Bind the model to a store's log, and keep the mapper as the decoder of its events."""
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
    """Make an aggregate type that follows an application's aggregates of one class, and of its subclasses.

    Each of their events is imported as one commit. The application is only read.

    - `name` is the model's, such as `shop.order`.
    - `state` is a class whose fields are read from the aggregate's attributes. Left out, it is made from the
      class's annotations and properties, or if it has none, by `infer_state`.
    - `tenant`, `owner` and `space` are functions of the aggregate, which are called after each event.
    - `allow_plaintext` must be true if the application encrypts its events, since snapshots and event bodies
      are stored unencrypted.
    - `events` adds event classes that cannot be found from the aggregate's class.
    - `projector` is the `projector_func` that the application gives its repository, if it gives one. Left
      out, it is the class's entry in `snapshotting_projectors`, or else each event's `mutate`.

    The other keywords are as for `AggregateType`. A mistake in any of them raises `ModelError`.
    """
    scope_functions = ScopeFunctions(tenant, owner, space)
    _check_arguments(name, app, aggregate_class, scope_functions, allow_plaintext)
    classes = list(dict.fromkeys([*find_event_classes(aggregate_class), *events]))
    if projector is project_aggregate:
        declared: dict[Any, Projector] = app.snapshotting_projectors or {}
        projector = declared.get(aggregate_class, projector)
    classifier = _classifier_for(app, aggregate_class, classes, projector)
    state = state or derive_state_class(aggregate_class)
    bodies = EventBodies(classes)
    aggregates = [aggregate_class, *_in_order(list(with_subclasses(aggregate_class))[1:])]
    decoding_code = [*map(Whole, _in_order(classes)), *_mapper_code(app.mapper)]
    step = step_of(projector)
    # Stored digests have a projector that is given one event at a time without its step.
    folding_code = [*map(Whole, aggregates), projector if step.func is mutate else step]
    model = FollowedAggregate(
        name,
        state=state,
        events=bodies.classes,
        evolve=step,
        source=ApplicationSource(
            app, aggregates, classifier, projector, scope_functions, [*decoding_code, *folding_code]
        ),
        **options,
    )
    model.fold = ProjectorFold(projector, state_reader(state, model.state_codec))
    model.event_codec = MapperCodec(name, app.mapper, bodies, model.event_codec)
    model.code_of_events.extend(decoding_code)
    model.code_of_state.extend([*decoding_code, *folding_code])
    return model


def _in_order(classes: Sequence[type]) -> list[type]:
    """Sort classes, so that the digest of their code does not depend on the order of imports."""
    return sorted(set(classes), key=lambda cls: (cls.__qualname__, cls.__module__))


def _mapper_code(mapper: Mapper[Any]) -> list[object]:
    """The classes of a mapper and its transcodings, to be digested. An instance may hold a cipher key."""
    transcodings = getattr(mapper.transcoder, "names", {})
    parts = [mapper, mapper.transcoder, *(transcodings[name] for name in sorted(transcodings))]
    return [Whole(type(part)) for part in parts]


def _classifier_for(
    app: Application[Any], aggregate_class: type, classes: Sequence[type], projector: object
) -> StreamClassifier:
    """Choose how to recognise the model's streams. Refuse a projector or a class that cannot work."""
    mutates = all(hasattr(cls, "mutate") for cls in classes)
    if not callable(projector) or (projector is project_aggregate and not mutates):
        raise ModelError.at("projector", "invalid-value", "give the repository's projector_func")
    if issubclass(aggregate_class, BaseAggregate):
        return AggregateClassifier(app.mapper, aggregate_class)
    if not classes:
        raise ModelError.at("aggregate_class", "invalid-value", "give a subclass of Aggregate, or events=")
    return FirstEventClassifier(classes)


def _check_arguments(
    name: str, app: object, aggregate_class: object, scope_functions: ScopeFunctions, allow_plaintext: bool
) -> None:
    faults = [
        Violation(keyword, "invalid-value", "give a function of the aggregate")
        for keyword, function in scope_functions._asdict().items()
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
