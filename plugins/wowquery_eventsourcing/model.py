"""`follow`, which makes an aggregate type that follows one class of aggregate in an application."""

import sys
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, Literal, Self, TypedDict, TypeVar, Unpack, overload

from eventsourcing.application import Application, project_aggregate
from eventsourcing.domain import BaseAggregate
from eventsourcing.persistence import Mapper

from wowquery import AggregateType, Caller, ModelError, Violation
from wowquery.model.aggregate import is_plain_function
from wowquery.model.identifiers import Identifier
from wowquery.model.versions.code_digest import Whole
from wowquery.model.versions.description import ModelDescription
from wowquery_eventsourcing.classifiers import AggregateClassifier, FirstEventClassifier, StreamClassifier
from wowquery_eventsourcing.codec import MapperCodec
from wowquery_eventsourcing.commits import ScopeFunctions
from wowquery_eventsourcing.fold import Projector, ProjectorFold, mutate, step_of
from wowquery_eventsourcing.introspection import EventBodies, find_event_classes, followed_classes, in_order
from wowquery_eventsourcing.source import ApplicationSource, ModelParts
from wowquery_eventsourcing.states import derive_state_class, state_reader

if TYPE_CHECKING:
    from eventsourcing.dcb.application import DCBApplication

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
    app: "Application[Any] | DCBApplication",
    aggregate_class: type[A],
    *,
    name: str,
    ids: Callable[[Any], Iterable[Identifier]] | None = None,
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
    app: "Application[Any] | DCBApplication",
    aggregate_class: type[A],
    *,
    name: str,
    ids: Callable[[Any], Iterable[Identifier]] | None = None,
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
    app: "Application[Any] | DCBApplication",
    aggregate_class: type[A],
    *,
    name: str,
    ids: Callable[[Any], Iterable[Identifier]] | None = None,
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
    - `ids` is for a `DCBApplication`, whose events have tags in place of streams. It gets an event, with
      `tags`, `type`, `data` and `decision`, and returns the ids that it belongs to. The class is then an
      `EnduringObject`, a `Slice` that is made from an id, or any class with a `projector`.
    - `state` is a class whose fields are read from the aggregate's attributes. Left out, it is made from the
      class's annotations and properties, and if it has no annotations, the attributes that its methods set.
    - `tenant`, `owner` and `space` are functions of the aggregate, which are called after each event.
    - `allow_plaintext` must be true if the application encrypts its events, since snapshots and event bodies
      are stored unencrypted.
    - `events` adds event classes that cannot be found from the aggregate's class.
    - `projector` is the `projector_func` that the application gives its repository, if it gives one. Left
      out, it is the class's entry in `snapshotting_projectors`, or else each event's `mutate`.

    The other keywords are as for `AggregateType`. A mistake in any of them raises `ModelError`.
    """
    scope_functions = ScopeFunctions(tenant, owner, space)
    _check_arguments(app, aggregate_class, ids, scope_functions)
    if isinstance(app, Application):
        is_encrypted = app.mapper.cipher is not None
        source, bodies, decoding_code = _parts(app, aggregate_class, events, projector, scope_functions)
    else:
        # The library has what this imports only from 9.5.
        from wowquery_eventsourcing.dcb.model import dcb_parts, encrypts

        assert ids is not None
        is_encrypted = encrypts(app)
        source, bodies, decoding_code = dcb_parts(
            app, aggregate_class, ids, events, projector, scope_functions
        )
    if is_encrypted and allow_plaintext is not True:
        reason = f"the application encrypts its events, but {name} would be stored in plain text"
        raise ModelError.at("allow_plaintext", "missing", f"{reason}: pass True if that is acceptable")
    state = state or derive_state_class(aggregate_class)
    model = FollowedAggregate(
        name, state=state, events=bodies.classes, evolve=step_of(source.projector), source=source, **options
    )
    model.fold = ProjectorFold(source.projector, state_reader(state, model.state_codec))
    model.event_codec = MapperCodec(name, source.mapper, bodies, model.event_codec)
    model.code_of_events.extend(decoding_code)
    model.code_of_state.extend(source.code)
    return model


def _parts(
    app: Application[Any],
    aggregate_class: type,
    events: Sequence[type],
    projector: Projector,
    scope_functions: ScopeFunctions,
) -> ModelParts:
    """The parts of a model that follows an application with streams."""
    classes = list(dict.fromkeys([*find_event_classes(aggregate_class), *events]))
    if projector is project_aggregate:
        declared: dict[Any, Projector] = app.snapshotting_projectors or {}
        projector = declared.get(aggregate_class, projector)
    classifier = _classifier_for(app, aggregate_class, classes, projector)
    aggregates = followed_classes(aggregate_class)
    decoding_code = [*map(Whole, in_order(classes)), *_mapper_code(app.mapper)]
    step = step_of(projector)
    # Stored digests have a projector that is given one event at a time without its step.
    code = [*decoding_code, *map(Whole, aggregates), projector if step.func is mutate else step]
    source = ApplicationSource(app, app.mapper, aggregates, classifier, projector, scope_functions, code)
    return ModelParts(source, EventBodies(classes), decoding_code)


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
    app: object, aggregate_class: object, ids: object, scope_functions: ScopeFunctions
) -> None:
    faults = [
        Violation(keyword, "invalid-value", "give a function of the aggregate")
        for keyword, function in scope_functions._asdict().items()
        if not (function is None or callable(function))
    ]
    if not isinstance(aggregate_class, type):
        faults.append(Violation("aggregate_class", "invalid-value", "give the class of the aggregates"))
    if isinstance(app, Application):
        if ids is not None:
            reason = "it is only for a DCBApplication, and each event of this one has its id: leave it out"
            faults.append(Violation("ids", "invalid-value", reason))
    elif not isinstance(app, getattr(sys.modules.get("eventsourcing.dcb.application"), "DCBApplication", ())):
        faults.append(Violation("app", "invalid-value", "give an instance of Application or DCBApplication"))
    elif not is_plain_function(ids, 1):
        reason = (
            "give a plain function from an event to the ids of its aggregates, since a DCBApplication has no "
            "streams, such as ids=lambda event: event.tags"
        )
        faults.append(Violation("ids", "missing" if ids is None else "invalid-value", reason))
    if faults:
        raise ModelError(violations=faults)
