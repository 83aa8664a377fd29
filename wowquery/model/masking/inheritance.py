"""How a `Sensitive` mark carries by name, between a state and its events, and to later code."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, TypeAlias

import msgspec
from msgspec import Struct

from wowquery.model.markers import FormerNames, Sensitive, strictest
from wowquery.model.schema.declared_types import ClassType, DeclaredType, classes_in, inner_types
from wowquery.model.schema.shape_builder import ShapeBuilder
from wowquery.model.schema.shapes import Object, Shape, reachable, walk

SensitiveNames: TypeAlias = Mapping[str, Sensitive]
"""The mark that any field of a name inherits."""


class SensitiveField(Struct, frozen=True, omit_defaults=True):
    """A sensitive field, as a store remembers it."""

    sensitivity: Sensitive = msgspec.field(name="mark")
    held: tuple[str, ...] = ()
    """The names of the fields within it."""
    shown: tuple[str, ...] = ()
    """Those of them that the state had unmasked elsewhere."""


class FormerlySensitive(NamedTuple):
    """The marks that earlier code had and this code lacks."""

    state: SensitiveNames
    events: SensitiveNames
    paths: SensitiveNames
    """By the paths of the fields that had them."""


def sensitive_fields(state: Shape, events: Sequence[Shape]) -> dict[str, SensitiveField]:
    """By path."""
    marked = [
        (".".join(path), shape.sensitive, set(_held_names(shape)))
        for root, each in (("state", state), *(("events", it) for it in events))
        for path, shape in walk(each, (root,))
        if shape.sensitive and path[1:]
    ]
    shown = (
        {path.rpartition(".")[2] for path, covered in _coverage(state, "state").items() if not covered}
        if marked
        else set()
    )
    return {
        path: SensitiveField(mark, tuple(sorted(held)), tuple(sorted(held & shown)))
        for path, mark, held in marked
    }


def former_marks(
    remembered: Mapping[str, SensitiveField],
    state: Shape,
    body: Shape,
    marks: SensitiveNames,
    declarations: Sequence[DeclaredType],
) -> FormerlySensitive:
    """Of the remembered fields that a state and its events' body, with their `marks`, leave unmasked."""
    covered = _coverage(state, "state") | _coverage(body, "events") if remembered else {}
    of_state, of_events, paths = [], [], {}
    for path, field in remembered.items():
        name = path.rpartition(".")[2]
        if not covered.get(path, name in marks):
            paths[path] = field.sensitivity
            spread = () if path in covered else set(field.held) - set(field.shown)
            of_state += [(each, field.sensitivity) for each in (name, *spread)]
            of_events += [(each, field.sensitivity) for each in (name, *field.held)]
    if not paths:
        return FormerlySensitive({}, {}, {})
    return FormerlySensitive(
        _with_former_names(of_state, declarations), _with_former_names(of_events, declarations), paths
    )


def merged(*every: SensitiveNames) -> SensitiveNames:
    """The strictest that any has for each name."""
    return {
        name: strictest(*(it.get(name) for it in every)) or mark
        for each in every
        for name, mark in each.items()
    }


def _coverage(root: Shape, name: str) -> dict[str, bool]:
    """Whether each path is masked, by a mark of its own, above it, or on its elements."""
    covered: dict[str, bool] = {}
    for steps, shape in walk(root, (name,)):
        path = ".".join(steps)
        covered[path] = bool(shape.sensitive or covered.get(path) or covered.get(path.rpartition(".")[0]))
    return covered


def model_marks(shapes: Sequence[Shape], declarations: Sequence[DeclaredType]) -> SensitiveNames:
    """What events and replies inherit: every mark in the state and the events."""
    found = [
        (name, shape.sensitive)
        for root in shapes
        for path, shape in walk(root)
        if shape.sensitive
        for name in (*path[-1:], *_held_names(shape))
    ]
    return _with_former_names(found, declarations) if found else {}


def state_marks(state: DeclaredType, events: Sequence[DeclaredType]) -> SensitiveNames:
    """What a state inherits: the marks in its events.

    An event that is or holds the whole state adds nothing by that. Nor do the fields of a marked object whose
    class the state has too, which is masked whole.
    """
    whole = {form.adapter.cls for form in state.options if isinstance(form, ClassType)}
    own = {each.adapter.cls for each in classes_in(state)}
    found = []
    for composite in _classes_outside(events, whole):
        for path, shape in walk(ShapeBuilder().shape([DeclaredType((composite,))])):
            if shape.sensitive and len(path) == 1:
                held = _classes_outside([composite.stored_fields[path[0]]], own)
                found += [
                    (name, shape.sensitive)
                    for name in (*path, *(it for each in held for it in each.stored_fields))
                ]
    return _with_former_names(found, [state, *events])


def _classes_outside(roots: Sequence[DeclaredType], boundary: set[type]) -> set[ClassType]:
    """Those that can be reached without entering a class of the boundary."""
    pending, found = [form for each in roots for form in each.options], set[ClassType]()
    while pending:
        form = pending.pop()
        if isinstance(form, ClassType):
            if form in found or form.adapter.cls in boundary:
                continue
            found.add(form)
        pending += [option for each in inner_types(form) for option in each.options]
    return found


def _held_names(shape: Shape) -> list[str]:
    return [name for each in reachable(shape) if isinstance(each, Object) for name in each.members]


def _with_former_names(
    found: Sequence[tuple[str, Sensitive]], roots: Sequence[DeclaredType]
) -> SensitiveNames:
    """A field's names get the strictest mark of any: its own, with no leading `_` too, and former ones."""
    synonyms: dict[str, set[str]] = {}
    for member in (member for each in classes_in(*roots) for member in each.members):
        former = [path.rpartition(".")[2] for it in member.declared.marked(FormerNames) for path in it.paths]
        names = member.name, member.name.lstrip("_"), *former
        joined = {each for name in names for each in synonyms.get(name, [name])}
        synonyms |= dict.fromkeys(joined, joined)
    marks: dict[str, Sensitive] = {}
    for name, mark in found:
        for each in synonyms.get(name, [name]):
            marks[each] = strictest(marks.get(each), mark) or mark
    return marks
