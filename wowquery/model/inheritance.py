"""How a `Sensitive` mark carries by name, between a state, its events and their fields' former names."""

from collections.abc import Mapping, Sequence
from typing import TypeAlias

from wowquery.model.forms import Composite, Declared, composites, held_by
from wowquery.model.markers import FormerNames, Sensitive, strictest
from wowquery.model.shapes import Object, Shape
from wowquery.model.shaping import Shaping
from wowquery.model.walking import reachable, walk

Marks: TypeAlias = Mapping[str, Sensitive]
"""The mark that any field of a name inherits."""


def model_marks(shapes: Sequence[Shape], declarations: Sequence[Declared]) -> Marks:
    """What events and replies inherit: every mark in the state and the events."""
    found = [
        (name, shape.sensitive)
        for root in shapes
        for path, shape in walk(root)
        if shape.sensitive
        for name in (*path[-1:], *_held_names(shape))
    ]
    return _with_former_names(found, declarations) if found else {}


def state_marks(state: Declared, events: Sequence[Declared]) -> Marks:
    """What a state inherits: the marks in its events.

    An event that is or holds the whole state adds nothing by that. Nor do the fields of a marked object whose
    class the state has too, which is masked whole.
    """
    whole = {form.library.cls for form in state.options if isinstance(form, Composite)}
    own = {each.library.cls for each in composites(state)}
    found = []
    for composite in _classes_outside(events, whole):
        for path, shape in walk(Shaping().shape([Declared((composite,))])):
            if shape.sensitive and len(path) == 1:
                held = _classes_outside([composite.stored[path[0]]], own)
                found += [
                    (name, shape.sensitive) for name in (*path, *(it for each in held for it in each.stored))
                ]
    return _with_former_names(found, [state, *events])


def _classes_outside(roots: Sequence[Declared], boundary: set[type]) -> set[Composite]:
    """Those that can be reached without entering a class of the boundary."""
    pending, found = [form for each in roots for form in each.options], set[Composite]()
    while pending:
        form = pending.pop()
        if isinstance(form, Composite):
            if form in found or form.library.cls in boundary:
                continue
            found.add(form)
        pending += [option for each in held_by(form) for option in each.options]
    return found


def _held_names(shape: Shape) -> list[str]:
    return [name for each in reachable(shape) if isinstance(each, Object) for name in each.members]


def _with_former_names(found: Sequence[tuple[str, Sensitive]], roots: Sequence[Declared]) -> Marks:
    """A field's names get the strictest mark of any: its own, with no leading `_` too, and former ones."""
    synonyms: dict[str, set[str]] = {}
    for member in (member for each in composites(*roots) for member in each.members):
        former = [path.rpartition(".")[2] for it in member.declared.marked(FormerNames) for path in it.paths]
        names = member.name, member.name.lstrip("_"), *former
        merged = {each for name in names for each in synonyms.get(name, [name])}
        synonyms |= dict.fromkeys(merged, merged)
    marks: dict[str, Sensitive] = {}
    for name, mark in found:
        for each in synonyms.get(name, [name]):
            marks[each] = strictest(marks.get(each), mark) or mark
    return marks
