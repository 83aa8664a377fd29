"""The unique constraints of an aggregate type, and the claims that a state makes under them.

A *claim* is a digest of a tenant, a constraint and its values. No two aggregates may make the same.
"""

import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from hashlib import blake2b
from itertools import product
from typing import Any, TypeAlias

import msgspec

from wowquery.errors import ModelError, NotUnique, Violation, nearest
from wowquery.model.markers import Unique
from wowquery.model.schema import paths
from wowquery.model.schema.declared_types import DeclaredType, TupleType
from wowquery.model.schema.shapes import Key, Object, Route, scalar_routes, values_at
from wowquery.model.schema.text import fold_case

_SCOPE_PATHS = ("ownerId", "spaceId")


@dataclass(frozen=True, order=True)
class UniqueConstraint:
    """Paths whose values, taken together, no two aggregates of a tenant may share."""

    paths: tuple[str, ...]
    ignore_case: bool = False

    def __str__(self) -> str:
        return " and ".join(self.paths)

    def error(self, model: str) -> NotUnique:
        """The error for a commit that breaks it. It names neither the value nor its holder."""
        whatever_case = ", whatever its case" * self.ignore_case
        return NotUnique(
            f"another {model} has the same {self}{whatever_case}: choose another value",
            [Violation(path, "not-unique", "is taken") for path in self.paths],
        )


Claims: TypeAlias = Mapping[str, UniqueConstraint]
"""The claims of one aggregate, each with the constraint that it is made under."""


class UniqueValues:
    """The constraints that a state's `Unique` markers and `AggregateType(unique=)` declare.

    `root` is the shape of the model's snapshots. A wrong declaration raises `ModelError`.
    """

    def __init__(self, root: Object, state: DeclaredType, listed: Sequence[Sequence[str]]) -> None:
        paths.check_unions(state, Unique)
        self._routes: dict[str, list[Route]] = {}
        for path, route, _ in scalar_routes(root):
            if path[0] == "state" or path[0] in _SCOPE_PATHS:
                self._routes.setdefault(".".join(path), []).append(route)
        self.constraints = sorted({*self._marked(state), *(self._listed(root, each) for each in listed)})
        self._refuse_tuples(state)

    def claims(self, tenant: str, owner: str | None, space: str | None, state_keys: Any) -> Claims:
        """The claims of an aggregate that is not deleted. A constraint with a null value makes none."""
        keys, claims = {"ownerId": owner, "spaceId": space, "state": state_keys}, {}
        for constraint in self.constraints:
            columns = [
                [
                    _comparable(key, constraint.ignore_case)
                    for route in self._routes[path]
                    for key in values_at(route, keys)
                ]
                for path in constraint.paths
            ]
            for values in product(*columns):
                named = msgspec.msgpack.encode((tenant, constraint.paths, constraint.ignore_case, values))
                claims[blake2b(named, digest_size=16).hexdigest()] = constraint
        return claims

    def _marked(self, state: DeclaredType) -> Iterator[UniqueConstraint]:
        for steps, declared in paths.walk_fields(state, ("state",)):
            for marker in declared.markers_of(Unique):
                if (path := ".".join(steps)) not in self._routes:
                    raise paths.misplaced(
                        steps,
                        f"Unique() is for a scalar or a list of scalars, not for {declared.label}: for "
                        'several fields together, write unique=[["state.series", "state.number"]]',
                    )
                yield UniqueConstraint((path,), marker.ignore_case)

    def _refuse_tuples(self, state: DeclaredType) -> None:
        """The positions of a tuple share one path, so each would count as a value of its own."""
        used = {path for constraint in self.constraints for path in constraint.paths}
        for steps, declared in paths.walk_fields(state, ("state",)):
            if ".".join(steps) in used and any(isinstance(it, TupleType) for it in declared.options):
                raise paths.misplaced(
                    steps,
                    "is a tuple of fixed length, whose positions cannot be unique, alone or together: make "
                    "it a class with fields, and mark one or name several in unique=",
                )

    def _listed(self, root: Object, listed: Sequence[str]) -> UniqueConstraint:
        given = tuple(dict.fromkeys(paths.canonical_path(root, str(path)) for path in listed))
        for path in given:
            if path not in self._routes:
                raise ModelError.at(
                    path,
                    "unknown-field",
                    "is in unique, but is neither a scalar of the state, nor ownerId or spaceId: did you "
                    f"mean {nearest(path, self._routes, 0)}?",
                )
        if len(lists := [it for it in given if any(None in route for route in self._routes[it])]) > 1:
            raise paths.misplaced((lists[1],), f"is in a list or a dict, as is {lists[0]}: unique takes one")
        return UniqueConstraint(given)


def _comparable(key: Key, ignore_case: bool) -> object:
    """A key in a form that is the same for equal values, such as 1.5 and 1.50."""
    if isinstance(key, str):
        return fold_case(unicodedata.normalize("NFC", key)) if ignore_case else key
    return key if isinstance(key, bool) else [hex(part) for part in key.as_integer_ratio()]
