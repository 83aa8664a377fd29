"""`AggregateType`, by which an application declares an event-sourced model.

Its constructor checks the declaration, and derives the schemas, codecs and masks that the rest of wowquery
uses.
"""

import inspect
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from copy import copy
from functools import cached_property
from types import UnionType
from typing import Any, Generic, Literal, Self, TypeAlias, Union, get_args, get_origin, overload

from typing_extensions import TypeVar

from wowquery.errors import InvalidCommit, ModelError
from wowquery.model.caller import Caller
from wowquery.model.codec.events import DeclaredEventCodec, EncodedEvents, EventCodec, EventLogInfo
from wowquery.model.codec.exact import encode_json
from wowquery.model.codec.values import Codec, Encoded
from wowquery.model.dataset import Dataset
from wowquery.model.event_classes import EventClass, StoredNames, read_event_classes
from wowquery.model.fold import Deleted, Evolve, Fold
from wowquery.model.identifiers import listed_names, model_name
from wowquery.model.markers import Unique
from wowquery.model.masking.inheritance import (
    FormerlySensitive,
    SensitiveNames,
    formerly_sensitive,
    merge_strictest,
    model_sensitive_names,
    sensitive_fields,
    state_sensitive_names,
)
from wowquery.model.masking.masker import Masker, check_maskable, find_masked_texts
from wowquery.model.named_queries.hidden_values import is_misled_by_type
from wowquery.model.named_queries.registry import NamedQueries
from wowquery.model.records import (
    EVENTS_KEY,
    SNAPSHOT_KEY,
    EventRecordCodec,
    SnapshotCodec,
    events_root,
    snapshot_root,
)
from wowquery.model.schema import paths
from wowquery.model.schema.annotations import AnnotationParser
from wowquery.model.schema.declared_types import DeclaredType, walk_types
from wowquery.model.schema.references import check_targets, references_from_markers, with_reference_indexes
from wowquery.model.schema.shape_builder import ShapeBuilder
from wowquery.model.schema.shapes import Object, Schema, Shape
from wowquery.model.schema.type_hints import signature_of
from wowquery.model.source import Connector, Source
from wowquery.model.unique import UniqueValues
from wowquery.model.versions.description import ModelDescription
from wowquery.model.versions.fingerprint import Fingerprints
from wowquery.model.versions.stored_types import StoredEventType, describe_event

S = TypeVar("S")
E = TypeVar("E", default=Any)
H = TypeVar("H", bound=Callable[..., Any])

MODEL_ATTRIBUTE = "__wow_model__"
"""The attribute in which a workflow's class keeps its aggregate type."""

_UNIONS = (UnionType, Union)
_WHY_INHERITED = (
    "It has the mark of an event's field of that name: if they hold different things, rename one, or mark "
    "just the secret fields of the event's object"
)


class AggregateType(Generic[S, E]):
    """An event-sourced model: a state type, event classes, and the function that folds events into the state.

        orders = AggregateType("shop.order", state=Order, events=[Placed, Paid], evolve=evolve)

    A wrong declaration raises `ModelError`. A change of its types or its code starts a new generation.

    - `name`: `<context>.<aggregate>`.
    - `state`: the state's class, or a union of classes.
    - `events`: a list of the event classes, or their union.
    - `evolve`: takes the state, which is `None` at first, and one event. It returns the new state, or
      `DELETED`. It may run more than once for an event, so it must have no side effects. A type checker
      takes the annotation of its event for the events that may be appended.
    - `revision`: raise it to rebuild the snapshots after a change that the fingerprint cannot see.
    - `track_code`: if off, the fingerprint covers only the types, so raise `revision` when the code changes.
    - `ignore_events`: the names of stored event classes that the code no longer has.
    - `former_names`: the model's earlier names.
    - `not_sensitive`: fields that were once `Sensitive`, and need not be masked any more.
    - `ownership`: with `"owner"`, a caller that has an owner sees only its own aggregates.
    - `policy`: takes a `Caller`, and returns a filter that narrows what it sees, or raises `Forbidden`.
    - `indexes`: lists of paths to index, such as `[["lastEventTime"]]`, besides the `Index` markers.
    - `unique`: lists of paths whose values together are unique in a tenant, besides the `Unique` markers.
    - `expose_events`: lets callers read event bodies, though the model has sensitive fields or a source.
    - `source`: another library's log, from which the commits are imported.

    A subclass whose events are folded or stored in another way sets `fold`, `event_codec` and `guards_bodies`
    after this constructor has run, and adds to `code_of_state` and `code_of_events`.
    """

    state_inherits_sensitivity = True
    """Whether a state's field is masked when an event has a sensitive field of that name. A subclass turns it
    off if its state is not made from what the events hold."""
    engine: str | None = None
    """For an `EngineWorkflow`: the name of the engine that runs it, such as `Temporal`."""

    def __init__(
        self,
        name: str,
        *,
        state: type[S] | UnionType,
        events: Sequence[type | UnionType] | type | UnionType,
        evolve: Callable[[Any, E], S | Deleted],
        revision: int = 1,
        track_code: bool = True,
        ignore_events: Sequence[str] = (),
        former_names: Sequence[str] = (),
        not_sensitive: Sequence[str] = (),
        ownership: Literal["owner", "none"] = "owner",
        policy: Callable[[Caller], Any] | None = None,
        indexes: Sequence[Sequence[str]] = (),
        unique: Sequence[Sequence[str]] = (),
        expose_events: bool = False,
        source: Source | Connector | None = None,
    ) -> None:
        self.name = model_name(name, "aggregate")
        self.stored_name = self.name
        """The name under which stores keep its log and generations. It stays when the model is renamed."""
        self.former_names = [
            model_name(each, "aggregate") for each in listed_names(former_names, "former_names", "shop.cart")
        ]
        self.ignore_events = frozenset(
            each.removeprefix(f"{name}.") for each in listed_names(ignore_events, "ignore_events", "Viewed")
        )
        self.not_sensitive = listed_names(not_sensitive, "not_sensitive", "phone")
        self.revision = revision
        self.track_code = track_code
        self.ownership = ownership
        self.policy = policy
        self.expose_events = expose_events
        self.source = source
        listed: Any = [events] if isinstance(events, type) or get_origin(events) in _UNIONS else events
        self._check_arguments(listed, evolve, indexes, unique)

        events = [option for each in listed for option in _union_members(each)]
        parser = AnnotationParser([*_union_members(state), *events])
        declared = parser.parse(state, "state")
        classes = read_event_classes([name, *self.former_names], dict.fromkeys(events), parser)
        bodies = [each.declared for each in classes]
        shape = _checked_shape(declared, "state")
        shapes = [shape, *(_checked_shape(each.declared, each.cls.__name__) for each in classes)]
        self._sensitive_names = model_sensitive_names(shapes, [declared, *bodies])
        self._inherited_by_state = (
            state_sensitive_names(declared, bodies)
            if self._sensitive_names and self.state_inherits_sensitivity
            else {}
        )
        if self._inherited_by_state:
            shape = ShapeBuilder(self._inherited_by_state).shape([declared])
            check_maskable(shape, "state", _WHY_INHERITED)
        self.sensitive_fields = sensitive_fields(shape, shapes[1:])
        self.formerly_sensitive: SensitiveNames = {}
        """By path, the fields that are masked only because earlier code declared them sensitive."""
        self._evolve, self._indexes = evolve, indexes
        self._compile(declared, shape, classes)
        self.unique = self._unique_values(declared, bodies, unique)
        """Its unique constraints, or `None` if it has none."""

        self.fold: Fold = Evolve(evolve, self._has_secrets)
        self.stored_names: dict[type, StoredNames] = {}
        """What the log calls the event classes that have been renamed, or have renamed fields."""
        self.event_codec: EventCodec = self._make_event_codec()
        self.guards_bodies = (self._has_secrets or source is not None) and not expose_events
        """Whether only trusted readers get or query event bodies."""
        self.queries = NamedQueries(name, self._sensitive_names)
        self.fingerprints = Fingerprints(
            declared, classes, self.ignore_events, revision, track_code, self.unique
        )
        self.code_of_state, self.code_of_events = (
            self.fingerprints.code_of_state,
            self.fingerprints.code_of_events,
        )
        self.code_of_state.append(evolve)
        self.code_of_events.append(getattr(source, "decode", None))

    @property
    def fingerprint(self) -> str:
        """The id of the generation of its snapshots: a digest of its types and code."""
        return self.fingerprints.of(self.snapshots.schema)

    @property
    def events_fingerprint(self) -> str:
        """The id of the generation of its event records, which leaves out the state and `evolve`."""
        return self.fingerprints.of(self.events.schema)

    @cached_property
    def event_types(self) -> dict[type, StoredEventType]:
        """Its event classes as data that a store can keep. Empty if another library decodes its events."""
        classes = self.events.classes if isinstance(self.event_codec, DeclaredEventCodec) else ()
        return {each.cls: describe_event(each, self.stored_names.get(each.cls)) for each in classes}

    def for_store(self, stored_name: str, description: ModelDescription) -> Self:
        """A copy of the model that is adjusted to what one store remembers of it. A plane calls this.

        The copy writes events under the names that the log already has, and goes on masking the fields that
        earlier code declared sensitive. If the store makes no difference, the model itself is returned.
        """
        state, classes = self.state_codec, self.events.classes
        declarations = [state.declared, *(each.declared for each in classes)]
        still_sensitive = description.sensitive_fields_except(self.not_sensitive)
        remembered = {
            path: field for path, field in still_sensitive.items() if path not in self.sensitive_fields
        }
        former = formerly_sensitive(
            remembered, state.shape, self.events.body, self._sensitive_names, declarations
        )
        names = {each.cls: found for each in classes if (found := description.stored_names(each))}
        earlier = {
            it.cls: fields for it in classes if self.source and (fields := description.earlier_fields(it))
        }
        if stored_name == self.name and not (former.paths or names or earlier):
            return self
        model = copy(self)
        vars(model).pop("event_types", None)
        model.stored_name, model.stored_names = stored_name, names
        if former.paths:
            model._keep_former_sensitivity(former)
        if isinstance(self.event_codec, DeclaredEventCodec):
            model.event_codec = model._make_event_codec(earlier)
        return model

    @overload
    def query(self, handler: H, /) -> H: ...
    @overload
    def query(self, /, *, name: str | None = None, revealed: bool = False) -> Callable[[H], H]: ...
    def query(self, handler: Any = None, /, *, name: str | None = None, revealed: bool = False) -> Any:
        """Register `def handler(state, <arguments>) -> T` as a named query. Use it as a decorator.

        The query has the function's name, unless `name` gives another. With `revealed`, the handler sees
        `display` values unmasked.
        """

        def register(handler: H) -> H:
            if is_misled_by_type(handler, self.state_codec.declared, self.state_codec.shape, revealed):
                raise ModelError(
                    f"{self.name}: the query {handler.__name__} calls type(), which cannot tell the class of "
                    "an object that holds a masked number or enum: use isinstance or match"
                )
            self.queries.add(handler, name, "the state", revealed)
            return handler

        return register if handler is None else register(handler)

    def check_new_commit(self, id: str, version: int, accumulator: Any, encoded: EncodedEvents) -> None:
        """A hook in which a subclass may refuse a new commit, by raising, before it is folded.

        `version` and `accumulator` are the aggregate's before it. It is not called for commits that are
        already in the log.
        """

    def refuse_masked_values(self, events: EncodedEvents, state: Encoded[S]) -> None:
        """Raise `InvalidCommit` if a new commit stores masked text, such as `***1234`, as a real value.

        The encoder refuses a `Masked`, but pydantic, JSON or a form may have made a plain `str` of it.
        """
        if not self._has_secrets or b"*" not in events.json:
            return
        found = [
            (it["name"].rpartition(".")[2], *path)
            for it in events.keys
            for path, _ in find_masked_texts(self.events.body, it["body"])
        ]
        # The state may hold it under another name. Stars that the events did not bring are its own.
        found += [
            ("state", *path)
            for path, text in find_masked_texts(self.state_codec.shape, state.keys)
            if encode_json(text) in events.json
        ]
        if found:
            raise InvalidCommit.at(
                ".".join(found[0]),
                "invalid-value",
                "is sensitive, and looks like its own mask: take the real value from plane.load",
            )

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.name!r})"

    def _compile(self, declared: DeclaredType, shape: Shape, classes: Sequence[EventClass]) -> None:
        """Build the schemas and codecs, all of which depend on which fields are sensitive."""
        bodies = ShapeBuilder(self._sensitive_names).shape([each.declared for each in classes])
        body = bodies if isinstance(bodies, Object) else Object({})
        snapshots, commits = _schemas(self.name, declared, shape, classes, body, self._indexes)
        self.state_codec = Codec[S](declared, shape, "state")
        self.snapshots = SnapshotCodec[S](snapshots, declared)
        self.events = EventRecordCodec(commits, classes, body)
        self._has_secrets = any(map(Masker(revealed=False).hides_anything, (shape, body)))

    def _unique_values(
        self, state: DeclaredType, bodies: Sequence[DeclaredType], listed: Sequence[Sequence[str]]
    ) -> UniqueValues | None:
        if not listed and not any(each.markers_of(Unique) for each in walk_types(state)):
            if any(each.markers_of(Unique) for each in walk_types(*bodies)):
                raise ModelError(f"{self.name}: Unique() does nothing on an event: mark the state's field")
            return None
        if self.source is not None or not bodies:
            raise ModelError(
                f"{self.name} takes no appends, so it cannot refuse a value: keep the value unique where it "
                "is written, and give this model a state without Unique()"
            )
        return UniqueValues(self.snapshots.schema.root, state, listed)

    def _keep_former_sensitivity(self, former: FormerlySensitive) -> None:
        """Make this copy mask the fields that only earlier code declared sensitive."""
        declared, self.formerly_sensitive = self.state_codec.declared, former.paths
        self._sensitive_names = merge_strictest(self._sensitive_names, former.events)
        inherited = merge_strictest(
            self._inherited_by_state, former.state if self.state_inherits_sensitivity else {}
        )
        self._compile(declared, ShapeBuilder(inherited).shape([declared]), self.events.classes)
        # A field that is masked through a former name must stay masked when `FormerNames` is removed.
        self.sensitive_fields = sensitive_fields(self.state_codec.shape, []) | self.sensitive_fields
        # Old events may hold the secret under any name.
        self._has_secrets, self.guards_bodies = True, not self.expose_events
        self.queries = self.queries.with_sensitive_names(self._sensitive_names)
        if isinstance(self.fold, Evolve):
            self.fold = Evolve(self._evolve, has_secrets=True)

    def _make_event_codec(
        self, earlier_fields: Mapping[type, Sequence[Collection[str]]] | None = None
    ) -> DeclaredEventCodec:
        names, decode = [self.stored_name, *self.former_names], getattr(self.source, "decode", None)
        log = EventLogInfo(names, self.ignore_events, decode, self.stored_names, earlier_fields or {})
        return DeclaredEventCodec(self.name, self.events.classes, self.events.body, self._has_secrets, log)

    def _fold_checks(self, events: object, evolve: object) -> Iterator[tuple[bool, str]]:
        """Whether each argument that says how states are folded is valid, with the fault if it is not."""
        is_listed = isinstance(events, list | tuple) and (bool(events) or self.source is not None)
        yield is_listed, "events must be a list of the event classes"
        yield is_plain_function(evolve, 2), "evolve must be a function of a state and an event, not async"

    def _check_arguments(self, events: object, evolve: object, indexes: object, unique: object) -> None:
        policy = self.policy
        for is_valid, fault in (
            *self._fold_checks(events, evolve),
            (type(self.revision) is int and self.revision > 0, "revision must be a whole number, 1 or more"),
            (type(self.track_code) is bool, "track_code must be True or False"),
            (self.name not in self.former_names, "former_names must not hold its own name"),
            (self.ownership in ("owner", "none"), 'ownership must be "owner" or "none"'),
            (
                policy is None or is_plain_function(policy, 1),
                "policy must be a function of a caller, not async",
            ),
            (_is_list_of_lists(indexes), 'indexes must be a list of lists, such as [["lastEventTime"]]'),
            (_is_list_of_lists(unique), 'unique must be a list of lists, such as [["state.number"]]'),
            (type(self.expose_events) is bool, "expose_events must be True or False"),
        ):
            if not is_valid:
                raise ModelError(f"{self.name}: {fault}")


Model: TypeAlias = AggregateType[Any] | Dataset[Any]
AggregateRef: TypeAlias = AggregateType[Any] | type | str
"""An aggregate type, a workflow's class, or the name of either."""
ModelRef: TypeAlias = AggregateRef | Dataset[Any]


def model_of(given: Any) -> Any:
    """The aggregate type of a workflow's class. Anything else comes back as it is."""
    return vars(given).get(MODEL_ATTRIBUTE, given) if isinstance(given, type) else given


def name_of(given: ModelRef) -> str:
    """The name of a model, however it is referred to."""
    if isinstance(given, str):
        return given
    model = model_of(given)
    return model.name if isinstance(model, AggregateType | Dataset) else repr(model)


def check_references(models: Collection[Model]) -> None:
    """Raise `ModelError` if a `Ref` of one of a plane's models names a dataset, or none of those models."""
    check_targets(
        [(each.rows if isinstance(each, Dataset) else each.snapshots).schema for each in models],
        {name: each.name for each in models if isinstance(each, AggregateType) for name in each.former_names},
    )


def _union_members(annotation: Any) -> tuple[Any, ...]:
    return get_args(annotation) if get_origin(annotation) in _UNIONS else (annotation,)


def is_plain_function(function: Any, arguments: int) -> bool:
    """Whether a function is not async, and can be called with this many arguments."""
    try:
        signature_of(function, follow_wrapped=False).bind(*range(arguments))
    except TypeError:
        return False
    except ValueError:
        pass  # A built-in function may have no signature.
    return not inspect.iscoroutinefunction(function)


def _is_list_of_lists(indexes: object) -> bool:
    return isinstance(indexes, list | tuple) and all(
        isinstance(each, list | tuple) and each for each in indexes
    )


def _checked_shape(declared: DeclaredType, path: str) -> Shape:
    shape = ShapeBuilder().shape([declared])
    paths.check_markers(declared, (path,))
    check_maskable(shape, path)
    return shape


def _schemas(
    name: str,
    state: DeclaredType,
    shape: Shape,
    classes: Sequence[EventClass],
    body: Object,
    indexes: Sequence[Sequence[str]],
) -> tuple[Schema, Schema]:
    """The schemas of snapshots and of event records. Each index goes to the one that has its paths."""
    snapshots, events = snapshot_root(shape), events_root([each.name for each in classes], body)
    of_events = [
        index
        for index in indexes
        if any(paths.has_path(events, path) and not paths.has_path(snapshots, path) for path in index)
    ]
    of_snapshots = [
        *paths.indexes_from_markers(state, ("state",)),
        *(i for i in indexes if i not in of_events),
    ]
    references = references_from_markers(snapshots, state)
    return (
        Schema(
            name,
            "snapshot",
            snapshots,
            SNAPSHOT_KEY,
            with_reference_indexes([paths.checked_index(snapshots, it) for it in of_snapshots], references),
            paths.former_names(snapshots, [state], ("state",)),
            references,
        ),
        Schema(
            name,
            "events",
            events,
            EVENTS_KEY,
            tuple(dict.fromkeys(paths.checked_index(events, index) for index in of_events)),
            paths.former_names(events, [each.declared for each in classes], ("events", "body")),
        ),
    )
