"""How a `Sensitive` mark carries by name, between a state, its events and their fields' former names."""

from collections.abc import Mapping, Sequence
from typing import TypeAlias

from wowquery.model.forms import Declared, composites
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
    """What a state inherits: the marks in its events' classes.

    A class that the state holds too passes none on, as its marks already stand where they were meant. Nor do
    the fields of a marked object that the state has under the same name, as that is masked whole.
    """
    own = {each.library.cls: each for each in composites(state)}
    names = {name for each in own.values() for name in each.stored}
    found = [
        (name, shape.sensitive)
        for each in composites(*events)
        if each.library.cls not in own
        for path, shape in walk(Shaping().shape([Declared((each,))]))
        if shape.sensitive and len(path) == 1
        for name in (*path, *(() if path[0] in names else _held_names(shape)))
    ]
    return _with_former_names(found, [state, *events])


def _held_names(shape: Shape) -> list[str]:
    return [name for each in reachable(shape) if isinstance(each, Object) for name in each.members]


def _with_former_names(found: Sequence[tuple[str, Sensitive]], roots: Sequence[Declared]) -> Marks:
    """A field's names, present and former, all get the strictest mark of any of them."""
    synonyms: dict[str, set[str]] = {}
    for member in (member for each in composites(*roots) for member in each.members):
        former = [path.rpartition(".")[2] for it in member.declared.marked(FormerNames) for path in it.paths]
        merged = {each for name in (member.name, *former) for each in synonyms.get(name, [name])}
        synonyms |= dict.fromkeys(merged, merged)
    marks: dict[str, Sensitive] = {}
    for name, mark in found:
        for each in synonyms.get(name, [name]):
            marks[each] = strictest(marks.get(each), mark) or mark
    return marks
