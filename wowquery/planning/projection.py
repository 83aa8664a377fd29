"""Keeps some parts of a record's JSON. It is given masked records, so it can uncover nothing."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import msgspec
from msgspec import Raw

from wowquery.language.queries import Projection
from wowquery.planning.context import PlanContext
from wowquery.planning.faults import PlanFault
from wowquery.planning.fields import Segment, resolve

_OBJECT = msgspec.json.Decoder(dict[str, Raw])
_LIST = msgspec.json.Decoder(list[Raw])


@dataclass
class _Branch:
    """Paths, as a tree of their segments."""

    ends: bool = False
    children: dict[Segment, "_Branch"] = field(default_factory=dict)


_WHOLE = (_Branch(ends=True),)


class FieldSelector:
    """A path through a list of objects applies to each of them. What is excluded wins."""

    def __init__(self, projection: Projection, lowering: PlanContext) -> None:
        included = _tree(projection.include, "projection.include", lowering)
        self._included = (included,) if projection.include else _WHOLE
        self._excluded = (_tree(projection.exclude, "projection.exclude", lowering),)

    def __call__(self, record: bytes) -> bytes:
        return msgspec.json.encode(_kept(Raw(record), self._included, self._excluded))


def _tree(paths: Sequence[str], at: str, lowering: PlanContext) -> _Branch:
    root = _Branch()
    try:
        lowering.count_values(len(paths), "")
    except PlanFault as refusal:
        lowering.note(refusal, at)
        return root
    for index, path in enumerate(paths):
        try:
            branch = root
            for segment in resolve(lowering.rules.root, path, True).segments:
                branch = branch.children.setdefault(segment, _Branch())
            branch.ends = True
        except PlanFault as refusal:
            lowering.note(refusal, f"{at}[{index}]")
    return root


def _kept(raw: Raw, included: Sequence[_Branch], excluded: Sequence[_Branch]) -> object:
    """Values stay `Raw`, so that each keeps its spelling."""
    if any(branch.ends for branch in included):
        included = _WHOLE
        if not excluded:
            return raw
    match memoryview(raw)[:1].tobytes():
        case b"{":
            members = _OBJECT.decode(raw).items()
            return {
                name: _kept(value, *under)
                for name, value in members
                if (under := _under(included, excluded, name))
            }
        case b"[":
            elements = enumerate(_LIST.decode(raw))
            return [
                _kept(value, *under)
                for index, value in elements
                if (under := _under(included, excluded, index, None))
            ]
        case _:
            return raw


def _under(
    included: Sequence[_Branch], excluded: Sequence[_Branch], *segments: Segment
) -> tuple[Sequence[_Branch], Sequence[_Branch]] | None:
    """What applies to a member or an element. `None` if nothing of it is kept."""
    if included is not _WHOLE:
        included = _children(included, segments)
    excluded = _children(excluded, segments)
    return (included, excluded) if included and not any(branch.ends for branch in excluded) else None


def _children(branches: Sequence[_Branch], segments: Sequence[Segment]) -> list[_Branch]:
    return [branch.children[each] for branch in branches for each in segments if each in branch.children]
