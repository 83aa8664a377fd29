"""Applies a query's `projection`, which keeps some fields of each record's JSON.

It is given records that are already masked, so it can uncover nothing.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import msgspec
from msgspec import Raw

from wowquery.language.queries import Projection
from wowquery.planning.context import PlanContext
from wowquery.planning.faults import PlanFault
from wowquery.planning.fields import Segment, resolve
from wowquery.planning.includes import Include

_OBJECT = msgspec.json.Decoder(dict[str, Raw])
_LIST = msgspec.json.Decoder(list[Raw])


@dataclass
class _PathTree:
    """A set of paths, as a tree of their segments. `ends` says that a path ends here."""

    ends: bool = False
    children: dict[Segment, "_PathTree"] = field(default_factory=dict)


_WHOLE = (_PathTree(ends=True),)


class FieldSelector:
    """A checked projection. Calling it with a record's JSON gives the JSON of the fields that are kept.

    A path through a list of objects applies to each of them. `exclude` wins over `include`. The target of an
    included reference, under `refs`, is kept whole unless the projection names paths within it.
    """

    def __init__(
        self, projection: Projection, context: PlanContext, includes: Sequence[Include] = ()
    ) -> None:
        included = _path_tree(projection.include, "projection.include", context, includes)
        for each in includes:
            included.children.setdefault("refs", _PathTree()).children.setdefault(each.name, _WHOLE[0])
        excluded = _path_tree(projection.exclude, "projection.exclude", context, includes)
        self._selection = _Selection((included,) if projection.include else _WHOLE, (excluded,))

    def __call__(self, record: bytes) -> bytes:
        return msgspec.json.encode(self._selection.apply(Raw(record)))


def _path_tree(paths: Sequence[str], at: str, context: PlanContext, includes: Sequence[Include]) -> _PathTree:
    root = _PathTree()
    try:
        context.count_values(len(paths), "")
    except PlanFault as fault:
        context.add_fault(fault, at)
        return root
    for index, path in enumerate(paths):
        try:
            branch = root
            for segment in _segments(path, context, includes):
                branch = branch.children.setdefault(segment, _PathTree())
            branch.ends = True
        except PlanFault as fault:
            context.add_fault(fault, f"{at}[{index}]")
    return root


def _segments(path: str, context: PlanContext, includes: Sequence[Include]) -> Sequence[Segment]:
    """Returns the way to a field in a record's JSON, which has the included targets under `refs`."""
    root = context.rules.root
    if path == "refs" and includes:
        return (path,)
    if not (path.startswith("refs.") and root.is_stored_record):
        return resolve(root, path, True).segments
    name, _, rest = path.removeprefix("refs.").partition(".")
    include = next((each for each in includes if each.name == name), None)
    if include is None:
        raise PlanFault("unknown-field", f"{name[:100]!r} is not included: name it in the query's include")
    if not rest:
        return "refs", name
    return "refs", name, *[None] * include.many, *resolve(include.target.root, rest, True).segments


class _Selection:
    """What is kept of one JSON value, given the included and excluded paths that reach it.

    It works out the selections of its members and elements once, for all records. `None` keeps nothing.
    """

    def __init__(self, included: Sequence[_PathTree], excluded: Sequence[_PathTree]) -> None:
        self._included = _WHOLE if any(branch.ends for branch in included) else included
        self._excluded = excluded
        self._keeps_all = self._included is _WHOLE and not excluded

    def apply(self, raw: Raw) -> object:
        """Returns the parts of a JSON value that are kept. Values stay `Raw`, so each keeps its text."""
        if self._keeps_all:
            return raw
        named, other_members, other_elements = self._parts
        match memoryview(raw)[:1].tobytes():
            case b"{":
                members = _OBJECT.decode(raw).items()
                return {
                    name: it.apply(value) for name, value in members if (it := named.get(name, other_members))
                }
            case b"[":
                elements = enumerate(_LIST.decode(raw))
                return [it.apply(value) for at, value in elements if (it := named.get(at, other_elements))]
            case _:
                return raw

    @cached_property
    def _parts(self) -> tuple[dict[Segment, "_Selection | None"], "_Selection | None", "_Selection | None"]:
        """The selections of what a path names, of any other member, and of any other element."""
        named = {
            segment: self._under(segment, None) if isinstance(segment, int) else self._under(segment)
            for branch in (*self._included, *self._excluded)
            for segment in branch.children
        }
        return named, self._under(), self._under(None)

    def _under(self, *segments: Segment) -> "_Selection | None":
        included = _WHOLE if self._included is _WHOLE else _children(self._included, segments)
        excluded = _children(self._excluded, segments)
        is_kept = included and not any(branch.ends for branch in excluded)
        return _Selection(included, excluded) if is_kept else None


def _children(branches: Sequence[_PathTree], segments: Sequence[Segment]) -> list[_PathTree]:
    return [branch.children[each] for branch in branches for each in segments if each in branch.children]
