"""Applies a query's `projection`, which keeps some fields of each record's JSON.

It is given records that are already masked, so it can uncover nothing.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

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
        self._included = (included,) if projection.include else _WHOLE
        self._excluded = (_path_tree(projection.exclude, "projection.exclude", context, includes),)

    def __call__(self, record: bytes) -> bytes:
        return msgspec.json.encode(_select(Raw(record), self._included, self._excluded))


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


def _select(raw: Raw, included: Sequence[_PathTree], excluded: Sequence[_PathTree]) -> object:
    """Returns the parts of a JSON value that are kept. Values stay `Raw`, so each keeps its text."""
    if any(branch.ends for branch in included):
        included = _WHOLE
        if not excluded:
            return raw
    match memoryview(raw)[:1].tobytes():
        case b"{":
            members = _OBJECT.decode(raw).items()
            return {
                name: _select(value, *under)
                for name, value in members
                if (under := _paths_under(included, excluded, name))
            }
        case b"[":
            elements = enumerate(_LIST.decode(raw))
            return [
                _select(value, *under)
                for index, value in elements
                if (under := _paths_under(included, excluded, index, None))
            ]
        case _:
            return raw


def _paths_under(
    included: Sequence[_PathTree], excluded: Sequence[_PathTree], *segments: Segment
) -> tuple[Sequence[_PathTree], Sequence[_PathTree]] | None:
    """Returns the included and excluded paths that apply to a member or an element, or `None` if nothing of
    it is kept.
    """
    if included is not _WHOLE:
        included = _children(included, segments)
    excluded = _children(excluded, segments)
    return (included, excluded) if included and not any(branch.ends for branch in excluded) else None


def _children(branches: Sequence[_PathTree], segments: Sequence[Segment]) -> list[_PathTree]:
    return [branch.children[each] for branch in branches for each in segments if each in branch.children]
