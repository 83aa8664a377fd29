"""Says what a reader may ask of a model.

Each offer is found by planning a query that uses it, so the descriptor cannot differ from the planner.
"""

import dataclasses
import hashlib
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any

import msgspec

from wowquery.errors import InvalidQuery
from wowquery.ir.conditions import ALWAYS
from wowquery.language.aggregation import Elements
from wowquery.language.filters import MATCH_ALL, ElementMatch, Filter
from wowquery.language.nodes import Sort
from wowquery.language.queries import AggregateQuery, CursorQuery, ListQuery, Query, SingleQuery
from wowquery.model.caller import Caller
from wowquery.model.identifiers import DEFAULT_TENANT
from wowquery.model.schema.shapes import ListOf, MapOf, Object, Scalar
from wowquery.planning import samples
from wowquery.planning.access import Access
from wowquery.planning.lowering import Lowering
from wowquery.planning.ordering import MAX_SORT_FIELDS, ordering
from wowquery.planning.paths import resolve
from wowquery.planning.places import Place
from wowquery.planning.planner import plan
from wowquery.planning.refusal import Refusal
from wowquery.planning.rules import Rules
from wowquery.planning.scope import needs_ids
from wowquery.planning.search import searchable
from wowquery.settings import Budget

_ANY_TIME = datetime(2000, 1, 1, tzinfo=UTC)
_KINDS: dict[type, str] = {Object: "object", ListOf: "list", MapOf: "map"}


def describe(rules: Rules, access: Access) -> dict[str, Any]:
    encoded = _encoded(rules, access.budget, access.caller is None, needs_ids(rules, access))
    return msgspec.json.decode(encoded, type=dict[str, Any])


@lru_cache(maxsize=256)
def _encoded(rules: Rules, budget: Budget, trusted: bool, names_ids: bool) -> bytes:
    body = _Survey(rules, Access(None if trusted else Caller(), (DEFAULT_TENANT,), budget)).body(names_ids)
    version = hashlib.blake2b(msgspec.json.encode((rules.schema.model, body)), digest_size=8).hexdigest()
    return msgspec.json.encode({"model": rules.schema.model, "version": version, **body})


class _Survey:
    def __init__(self, rules: Rules, access: Access) -> None:
        # These two decide which records a query reaches, not what it may ask of them.
        self._rules = dataclasses.replace(rules, policy=None, snapshots=None)
        self._access = access

    def body(self, names_ids: bool) -> dict[str, Any]:
        schema = self._rules.schema
        record = {
            "kind": schema.kind,
            "key": schema.key,
            "indexes": schema.indexes,
            "requiresAggregateIds": names_ids,
            "cursor": self._runs(CursorQuery(size=1)),
        }
        level = self._level(self._rules.root, ())
        return {"record": record, "limits": self._limits(), "analysis": self._analysis(), **level}

    def _limits(self) -> dict[str, Any]:
        budget = dataclasses.asdict(self._access.budget)
        limits = {name[0] + name.title().replace("_", "")[1:]: value for name, value in budget.items()}
        return {**limits, "maxSortFields": MAX_SORT_FIELDS}

    def _analysis(self) -> dict[str, Any]:
        operators = [node.op for node in samples.RECORD_FILTERS if self._runs(SingleQuery(node))]
        return {
            "operators": operators,
            "search": searchable(self._lowering()) if "search" in operators else [],
        }

    def _level(self, level: Place, lists: tuple[str, ...]) -> dict[str, Any]:
        found = list(self._places(level, level, ""))
        return {
            "fields": [self._field(path, place, lists) for path, place in found],
            "elements": [
                {"path": path, **inner}
                for path, place in found
                if place.list and (inner := self._level(place.list.element, (*lists, path)))["fields"]
            ],
        }

    def _places(self, level: Place, holder: Place, prefix: str) -> Iterator[tuple[str, Place]]:
        """`*` stands for any key of a map."""
        for option in holder.options:
            shape = option.shape
            names = list(shape.members) if isinstance(shape, Object) and not shape.recursive else []
            for name in ["*"] if isinstance(shape, MapOf) else names:
                try:
                    place = resolve(level, prefix + name)
                except Refusal:
                    continue
                if not (place.in_event_body and self._lowering().hides_bodies):
                    yield prefix + name, place
                    yield from self._places(level, place, f"{prefix}{name}.")

    def _field(self, path: str, place: Place, lists: tuple[str, ...]) -> dict[str, Any]:
        values = [value for reach in place.scalars for value in reach.shape.enum or ()]
        filters = samples.filters(path, place)
        operators = [node.op for node in filters if self._runs(SingleQuery(_within(lists, node)))]
        return {
            "path": path,
            "types": _types(place),
            "nullable": place.nullable,
            "enum": values or None,
            "sensitivity": place.sensitivity,
            "filter": {"operators": list(dict.fromkeys(operators))},
            "sort": self._sort(path, bool(lists)),
            "aggregate": self._aggregate(path, lists),
        }

    def _sort(self, path: str, in_element: bool) -> dict[str, bool]:
        sort = (Sort(path),)
        paged = not in_element and self._runs(ListQuery(sort=sort))
        return {
            "paged": paged,
            "cursor": paged and self._runs(CursorQuery(sort=sort, size=1)),
            "indexed": paged and ordering(sort, ALWAYS, self._lowering()).is_indexed(ALWAYS),
        }

    def _aggregate(self, path: str, lists: Sequence[str]) -> dict[str, list[str]]:
        elements = tuple(Elements(each, MATCH_ALL) for each in lists)
        query = AggregateQuery(elements=elements, metrics=(samples.COUNT,), limit=1)
        replace = msgspec.structs.replace
        return {
            "groups": [
                each.type for each in samples.groups(path) if self._runs(replace(query, group_by=(each,)))
            ],
            "metrics": [
                name
                for name, each in samples.metrics(path).items()
                if self._runs(replace(query, metrics=(each,)))
            ],
        }

    def _lowering(self) -> Lowering:
        return Lowering(self._rules, self._access, _ANY_TIME)

    def _runs(self, query: Query) -> bool:
        try:
            plan(query, self._lowering())
        except InvalidQuery:
            return False
        return True


def _within(lists: Sequence[str], node: Filter) -> Filter:
    for path in reversed(lists):
        node = ElementMatch(path, node)
    return node


def _types(place: Place) -> list[str]:
    """Such as `text`, `object` or `list<integer>`."""
    found: list[str] = []
    for option in place.options:
        if isinstance(option.shape, ListOf):
            found += [f"list<{each}>" for each in _types(option.element)]
        elif isinstance(option.shape, Scalar):
            found.append(option.shape.type)
        else:
            found.append(_KINDS.get(type(option.shape), "opaque"))
    return found
