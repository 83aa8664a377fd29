"""What `F.refs` and `F.referrers` give: the two ways from a snapshot to those of another model."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NoReturn, Protocol, TypeAlias

from wowquery.language.builder.fields import CallableField, FieldPath, path_of
from wowquery.language.filters import MATCH_ALL, Filter, Referrers
from wowquery.language.nodes import Misuse
from wowquery.language.parsing import build
from wowquery.language.queries import SingleQuery


class NamedModel(Protocol):
    """A model, of which a query needs only the name."""

    @property
    def name(self) -> str:
        """Its name, such as `billing.invoice`."""


class References(FieldPath):
    """`F.refs`, whose members are a snapshot's references."""

    __slots__ = ()

    def __getattr__(self, name: str) -> "ReferencePath":
        """Returns the reference of this name."""
        return ReferencePath(path_of(super().__getattr__(name)))

    def __getitem__(self, segment: str | int) -> "ReferencePath":
        """Returns the reference of this name."""
        return ReferencePath(path_of(super().__getitem__(segment)))

    def _bind_builder(self, name: str, method: Any) -> Any:
        return _CallableReference(f"{self._path}.{name}", method)


class ReferencePath(FieldPath):
    """A reference, such as `F.refs.customer`. Its members are the fields of the snapshot that it names.

    By itself it is that snapshot's id, which is null if the reader sees no such snapshot.
    """

    __slots__ = ()

    @property
    def refs(self) -> References:
        """The target's own references."""
        return References(f"{self._path}.refs")

    def any(self, predicate: Filter = MATCH_ALL) -> Filter:  # type: ignore[override]
        """Matches if one of the snapshots that it names meets the whole predicate.

        The predicate's paths start at that snapshot: `F.refs.tags.any(F.state.name == "sale")`.
        """
        return self.element_match(predicate)


class _CallableReference(CallableField[..., Any], ReferencePath):
    """A reference that has the name of a builder method, such as `F.refs.terms`."""

    __slots__ = ()


ReferenceName: TypeAlias = str | ReferencePath
"""A reference, as `"customer"` or as `F.refs.customer`."""

IncludeNames: TypeAlias = ReferenceName | Sequence[ReferenceName]
"""What a reader's `include` takes: one reference, or several."""


def included_names(given: IncludeNames) -> tuple[str, ...]:
    """Returns a reader's `include` as the query has it, or raises `MalformedQuery`."""
    if isinstance(given, (tuple, list)):
        if {str}.issuperset(map(type, given)):
            return tuple(given)
        given = list(map(_name_of, given))
    elif isinstance(given, (str, ReferencePath)):
        given = [_name_of(given)]
    return build(SingleQuery, include=given).include


def _name_of(reference: ReferenceName) -> str:
    return path_of(reference).removeprefix("refs.") if isinstance(reference, ReferencePath) else reference


class ReferrerSet:
    """The snapshots of one model that name a record through one of their references."""

    described_as = "F.referrers(...) by itself: add .any(), with or without a predicate"
    """What an error calls it, where it was given in place of a filter."""

    def __init__(self, model: NamedModel | str, reference: ReferenceName) -> None:
        self._model = getattr(model, "name", model)
        self._reference = _name_of(reference)

    def any(self, predicate: Filter = MATCH_ALL) -> Filter:
        """Matches if one of them meets the whole predicate, whose paths start there. Negate it for none."""
        return build(Referrers, model=self._model, reference=self._reference, predicate=predicate)

    def __bool__(self) -> NoReturn:
        raise Misuse(f"expected a filter, not {self.described_as}")

    # `~`, `&` and `|` raise the error above. They are hidden from type checkers, which should refuse them.
    if not TYPE_CHECKING:

        def __invert__(self, other=None):
            bool(self)

        __and__ = __rand__ = __or__ = __ror__ = __invert__

    def __repr__(self) -> str:
        return f"F.referrers({self._model!r}, {self._reference!r})"
