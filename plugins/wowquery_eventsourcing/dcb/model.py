"""Makes the parts of an aggregate type that follows a DCB application, and refuses what cannot work."""

from collections.abc import Callable, Sequence
from typing import Any

from eventsourcing.application import project_aggregate
from eventsourcing.dcb.application import DCBApplication
from eventsourcing.dcb.domain import EnduringObject, Group, Slice
from eventsourcing.persistence import Cipher

from wowquery import ModelError
from wowquery.model.versions.code_digest import Whole
from wowquery_eventsourcing.commits import ScopeFunctions
from wowquery_eventsourcing.dcb.events import DecisionBodies, Decode, StreamMapper, json_decoder
from wowquery_eventsourcing.dcb.source import DcbSource
from wowquery_eventsourcing.dcb.streams import IdFinder
from wowquery_eventsourcing.dcb.styles import (
    EnduringObjects,
    Projected,
    Slices,
    Style,
    find_decisions,
)
from wowquery_eventsourcing.fold import Projector
from wowquery_eventsourcing.introspection import followed_classes, handlers_of, in_order
from wowquery_eventsourcing.source import ModelParts


def dcb_parts(
    app: DCBApplication,
    aggregate_class: type,
    ids: Callable[[Any], Any],
    events: Sequence[type],
    projector: Projector,
    scope_functions: ScopeFunctions,
) -> ModelParts:
    """The parts of a model whose aggregates have the events for which `ids` gives their id."""
    _check_recorder(app.recorder)
    decode = _decoder(app, events)
    mapper = StreamMapper(decode)
    style = _style_for(app, aggregate_class, projector, mapper, any(scope_functions))
    aggregates = followed_classes(aggregate_class)
    found = find_decisions(aggregates) if hasattr(app, "mapper") else ()
    classes = list(dict.fromkeys([*found, *events]))
    decoding_code = [*map(Whole, in_order(classes)), Whole(type(getattr(app, "mapper", None)))]
    folding_code = [*map(Whole, aggregates), *handlers_of(aggregates), projector]
    code = [*decoding_code, *folding_code]
    finder = IdFinder(ids, decode, style)
    source = DcbSource(app, mapper, aggregates, style, style.projector, scope_functions, code, finder)
    return ModelParts(source, DecisionBodies(classes), decoding_code)


def encrypts(app: DCBApplication) -> bool:
    """Whether an application's mapper has a cipher. The library's own has none, so it may have any name."""
    mapper = getattr(app, "mapper", None)
    held = [value for it in (mapper, *type(mapper).__mro__) for value in getattr(it, "__dict__", {}).values()]
    return getattr(mapper, "cipher", None) is not None or any(isinstance(it, Cipher) for it in held)


def _decoder(app: DCBApplication, events: Sequence[type]) -> Decode:
    if not hasattr(app, "mapper"):
        return json_decoder(events)
    return lambda event: app.mapper.to_domain_event(event).decision


def _style_for(
    app: DCBApplication, cls: type, projector: Projector, mapper: StreamMapper, has_scope: bool
) -> Style:
    if issubclass(cls, Group):
        reason = "a group is not stored: follow the class of each of its enduring objects"
        raise ModelError.at("aggregate_class", "invalid-value", reason)
    if not issubclass(cls, EnduringObject | Slice):
        if projector is project_aggregate:
            reason = "give a subclass of EnduringObject or Slice, or projector="
            raise ModelError.at("aggregate_class", "invalid-value", reason)
        if not callable(projector):
            raise ModelError.at("projector", "invalid-value", "give a function of an object and its events")
        return Projected(projector, has_scope)
    if projector is not project_aggregate:
        raise ModelError.at(
            "projector", "invalid-value", f"{cls.__name__} applies its own events: leave it out"
        )
    if not hasattr(app, "mapper"):
        raise ModelError.at("app", "invalid-value", f"{cls.__name__} needs decisions: set its MAPPER_TOPIC")
    return Slices(cls, has_scope) if issubclass(cls, Slice) else EnduringObjects(cls, mapper)


def _check_recorder(recorder: object) -> None:
    """Refuse an unknown table on PostgreSQL, since an event that commits late would be lost."""
    # By name, as importing these classes needs psycopg.
    bases = {cls.__name__ for cls in type(recorder).__mro__ if cls.__module__.startswith("eventsourcing.")}
    if "PostgresRecorder" in bases and "PostgresDCBRecorderTT" not in bases:
        reason = (
            f"the gaps in the positions of {type(recorder).__name__} cannot be watched: use "
            "eventsourcing.dcb.postgres_tt, or follow its table with a TableSource"
        )
        raise ModelError.at("app", "invalid-value", reason)
