"""Works out which fields are sensitive without having a `Sensitive` marker of their own.

Sensitivity passes by field name: from the state to the events, from an event to the state and the other
events, and from earlier code, which a store remembers, to later code that has dropped the marker.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, TypeAlias

import msgspec
from msgspec import Struct

from wowquery.model.markers import FormerNames, Sensitive, strictest
from wowquery.model.schema.declared_types import ClassType, DeclaredType, classes_in, inner_types
from wowquery.model.schema.shape_builder import ShapeBuilder
from wowquery.model.schema.shapes import Object, Shape, reachable, walk

SensitiveNames: TypeAlias = Mapping[str, Sensitive]
"""By name, the sensitivity that any field of that name gets."""


class SensitiveField(Struct, frozen=True, omit_defaults=True):
    """A sensitive field as a store remembers it, so that it stays masked if its marker is removed."""

    sensitivity: Sensitive = msgspec.field(name="mark")
    nested: tuple[str, ...] = msgspec.field(name="held", default=())
    """The names of the fields within it."""
    unmasked_elsewhere: tuple[str, ...] = msgspec.field(name="shown", default=())
    """Those of the nested names that the state also had in a place that was not masked."""


class FormerlySensitive(NamedTuple):
    """The names to mask in the `state` and the `events` only because earlier code made them sensitive."""

    state: SensitiveNames
    events: SensitiveNames
    paths: SensitiveNames
    """The fields themselves, by the paths that they had."""


def sensitive_fields(state: Shape, events: Sequence[Shape]) -> dict[str, SensitiveField]:
    """The sensitive fields of a state and its events, by path, for a store to remember."""
    sensitive = [
        (".".join(path), shape.sensitive, set(_nested_names(shape)))
        for root, each in (("state", state), *(("events", it) for it in events))
        for path, shape in walk(each, (root,))
        if shape.sensitive and path[1:]
    ]
    unmasked = (
        {path.rpartition(".")[2] for path, covered in _masked_by_path(state, "state").items() if not covered}
        if sensitive
        else set()
    )
    return {
        path: SensitiveField(sensitivity, tuple(sorted(nested)), tuple(sorted(nested & unmasked)))
        for path, sensitivity, nested in sensitive
    }


def formerly_sensitive(
    remembered: Mapping[str, SensitiveField],
    state: Shape,
    body: Shape,
    sensitive_names: SensitiveNames,
    declarations: Sequence[DeclaredType],
) -> FormerlySensitive:
    """Find the `remembered` fields that this code would leave unmasked.

    `state` and `body` are the shapes of its state and its events, and `sensitive_names` are those that it
    masks.
    """
    covered = _masked_by_path(state, "state") | _masked_by_path(body, "events") if remembered else {}
    of_state, of_events, paths = [], [], {}
    for path, field in remembered.items():
        name = path.rpartition(".")[2]
        if not covered.get(path, name in sensitive_names):
            paths[path] = field.sensitivity
            hidden_names = () if path in covered else set(field.nested) - set(field.unmasked_elsewhere)
            of_state += [(each, field.sensitivity) for each in (name, *hidden_names)]
            of_events += [(each, field.sensitivity) for each in (name, *field.nested)]
    if not paths:
        return FormerlySensitive({}, {}, {})
    return FormerlySensitive(
        _with_former_names(of_state, declarations), _with_former_names(of_events, declarations), paths
    )


def merge_strictest(*mappings: SensitiveNames) -> SensitiveNames:
    """Merge mappings of names, taking the strictest sensitivity for each name."""
    return {
        name: strictest(*(it.get(name) for it in mappings)) or sensitivity
        for each in mappings
        for name, sensitivity in each.items()
    }


def _masked_by_path(root: Shape, name: str) -> dict[str, bool]:
    """Whether each path is masked: by its own sensitivity, by one above it, or by one on its elements."""
    covered: dict[str, bool] = {}
    for steps, shape in walk(root, (name,)):
        path = ".".join(steps)
        covered[path] = bool(shape.sensitive or covered.get(path) or covered.get(path.rpartition(".")[0]))
    return covered


def model_sensitive_names(shapes: Sequence[Shape], declarations: Sequence[DeclaredType]) -> SensitiveNames:
    """The names to mask in events and replies: those of all sensitive fields, and of the fields in them."""
    found = [
        (name, shape.sensitive)
        for root in shapes
        for path, shape in walk(root)
        if shape.sensitive
        for name in (*path[-1:], *_nested_names(shape))
    ]
    return _with_former_names(found, declarations) if found else {}


def state_sensitive_names(state: DeclaredType, events: Sequence[DeclaredType]) -> SensitiveNames:
    """The names to mask in a state: those of the sensitive fields of its events.

    An event that is or holds the whole state adds nothing by that. Nor do the fields of a sensitive object
    whose class the state has too, which is masked whole.
    """
    whole = {option.adapter.cls for option in state.options if isinstance(option, ClassType)}
    own = {each.adapter.cls for each in classes_in(state)}
    found = []
    for class_type in _classes_outside(events, whole):
        for path, shape in walk(ShapeBuilder().shape([DeclaredType((class_type,))])):
            if shape.sensitive and len(path) == 1:
                nested = _classes_outside([class_type.stored_fields[path[0]]], own)
                found += [
                    (name, shape.sensitive)
                    for name in (*path, *(it for each in nested for it in each.stored_fields))
                ]
    return _with_former_names(found, [state, *events])


def _classes_outside(roots: Sequence[DeclaredType], boundary: set[type]) -> set[ClassType]:
    """The classes that can be reached from the roots without entering one of the `boundary`."""
    pending, found = [option for each in roots for option in each.options], set[ClassType]()
    while pending:
        option = pending.pop()
        if isinstance(option, ClassType):
            if option in found or option.adapter.cls in boundary:
                continue
            found.add(option)
        pending += [inner for each in inner_types(option) for inner in each.options]
    return found


def _nested_names(shape: Shape) -> list[str]:
    return [name for each in reachable(shape) if isinstance(each, Object) for name in each.members]


def _with_former_names(
    found: Sequence[tuple[str, Sensitive]], roots: Sequence[DeclaredType]
) -> SensitiveNames:
    """Give all the names of a field the strictest sensitivity that any of them has.

    They are its own name, that name without a leading `_`, and its former names.
    """
    synonyms: dict[str, set[str]] = {}
    for member in (member for each in classes_in(*roots) for member in each.members):
        former = [
            path.rpartition(".")[2] for it in member.declared.markers_of(FormerNames) for path in it.paths
        ]
        names = member.name, member.name.lstrip("_"), *former
        joined = {each for name in names for each in synonyms.get(name, [name])}
        synonyms |= dict.fromkeys(joined, joined)
    sensitive_names: dict[str, Sensitive] = {}
    for name, sensitivity in found:
        for each in synonyms.get(name, [name]):
            sensitive_names[each] = strictest(sensitive_names.get(each), sensitivity) or sensitivity
    return sensitive_names
