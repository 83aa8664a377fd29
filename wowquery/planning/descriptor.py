"""Builds the descriptor, the document that says what a reader may ask of a model: its fields, their
operators, and the limits.

It plans a sample query for each operator, group and metric, and offers those that pass. So it cannot differ
from the planner. The samples are at the end of this module.
"""

import dataclasses
import hashlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import UTC, datetime, time
from functools import lru_cache, partial
from typing import Any, get_args

import msgspec

from wowquery.errors import InvalidQuery
from wowquery.ir.conditions import ALWAYS
from wowquery.language import aggregation as parts
from wowquery.language import filters as tree
from wowquery.language.aggregation import Elements
from wowquery.language.expressions import Binary, ConstantValue, FieldValue
from wowquery.language.filters import MATCH_ALL, MATCH_NONE, ElementMatch, Filter
from wowquery.language.nodes import Comparator, Operand, Sort
from wowquery.language.queries import AggregateQuery, CursorQuery, ListQuery, Query, SingleQuery
from wowquery.model.caller import Caller
from wowquery.model.identifiers import DEFAULT_TENANT
from wowquery.model.schema.shapes import ListOf, MapOf, Object, Reference, Scalar, ValueType
from wowquery.planning.access import Access
from wowquery.planning.context import PlanContext, RecordRules
from wowquery.planning.faults import PlanFault
from wowquery.planning.fields import ResolvedField, resolve
from wowquery.planning.filters import lower_filter
from wowquery.planning.includes import checked_include
from wowquery.planning.operators import searchable_by_reader
from wowquery.planning.ordering import MAX_SORT_FIELDS, plan_ordering
from wowquery.planning.planner import plan
from wowquery.planning.scope import needs_ids
from wowquery.settings import Budget

_ANY_TIME = datetime(2000, 1, 1, tzinfo=UTC)
_KINDS: dict[type, str] = {Object: "object", ListOf: "list", MapOf: "map"}


def describe(rules: RecordRules, access: Access) -> dict[str, Any]:
    """Returns the descriptor of one kind of record for a reader."""
    encoded = _descriptor_json(
        rules, access.budget, access.caller is None, needs_ids(rules, access), access.revealed, access.models
    )
    return msgspec.json.decode(encoded, type=dict[str, Any])


@lru_cache(maxsize=256)
def _descriptor_json(
    rules: RecordRules,
    budget: Budget,
    trusted: bool,
    requires_ids: bool,
    revealed: bool,
    models: frozenset[str] | None,
) -> bytes:
    access = Access(
        None if trusted else Caller(), (DEFAULT_TENANT,), budget, revealed=revealed, models=models
    )
    body = _DescriptorBuilder(rules, access).body(requires_ids)
    version = hashlib.blake2b(msgspec.json.encode((rules.schema.model, body)), digest_size=8).hexdigest()
    return msgspec.json.encode({"model": rules.schema.model, "version": version, **body})


class _DescriptorBuilder:
    """Finds what a reader may ask by planning the samples on every field."""

    def __init__(self, rules: RecordRules, access: Access) -> None:
        # The policy and the snapshots decide which records a query reaches, not what it may ask of them.
        self._rules = dataclasses.replace(rules, policy=None, snapshots=None)
        self._access = access

    def body(self, requires_ids: bool) -> dict[str, Any]:
        schema = self._rules.schema
        record = {
            "kind": schema.kind,
            "key": schema.key,
            "indexes": schema.indexes,
            "requiresAggregateIds": requires_ids,
            "cursor": self._is_allowed(CursorQuery(size=1)),
        }
        fields = self._fields_and_elements(self._rules.root, ())
        related = {"references": list(self._references()), "referrers": list(self._referrers())}
        return {"record": record, "limits": self._limits(), "analysis": self._analysis(), **fields, **related}

    def _references(self) -> Iterator[dict[str, Any]]:
        """Describes the references that lead to a model within reach, whose own descriptor has its fields."""
        for each in self._rules.schema.references.values():
            if self._new_context().reachable(each.target):
                yield self._reference(each)

    def _reference(self, reference: Reference) -> dict[str, Any]:
        name, path, root = reference.name, f"refs.{reference.name}", self._rules.root
        test = ElementMatch(path, MATCH_ALL)
        sort = self._passes(lambda context: plan_ordering((Sort(path),), ALWAYS, context))
        return {
            **dataclasses.asdict(reference),
            "include": self._passes(lambda context: checked_include(name, context)),
            "filter": self._passes(lambda context: lower_filter(test, root, context, "filter")),
            "sort": {"paged": sort, "cursor": sort and not self._rules.references[name].key.sensitivity},
            "aggregate": self._passes(lambda context: context.resolve(root, path, "aggregate")),
        }

    def _referrers(self) -> Iterator[dict[str, str]]:
        """Describes the references of other models that a `referrers` filter may name."""
        for model in sorted(self._rules.models):
            for name in self._rules.models[model].rules.references:
                test = tree.Referrers(model, name)
                if self._passes(partial(lower_filter, test, self._rules.root, at="filter")):
                    yield {"model": model, "reference": name}

    def _passes(self, step: Callable[..., object]) -> bool:
        """Returns whether one step of planning finds no fault. A whole plan would run targets' policies."""
        context = self._new_context()
        try:
            step(context=context)
        except PlanFault:
            return False
        return not context.violations

    def _limits(self) -> dict[str, Any]:
        budget = dataclasses.asdict(self._access.budget)
        limits = {name[0] + name.title().replace("_", "")[1:]: value for name, value in budget.items()}
        return {**limits, "maxSortFields": MAX_SORT_FIELDS}

    def _analysis(self) -> dict[str, Any]:
        operators = [node.op for node in SAMPLE_RECORD_FILTERS if self._is_allowed(SingleQuery(node))]
        return {
            "operators": operators,
            "search": searchable_by_reader(self._new_context()) if "search" in operators else [],
        }

    def _fields_and_elements(self, base: ResolvedField, lists: tuple[str, ...]) -> dict[str, Any]:
        """Describes the fields of the record or of a list element.

        `lists` are the paths of the lists that lead to it.
        """
        found = list(self._fields_under(base, base, ""))
        return {
            "fields": [self._field(path, resolved, lists) for path, resolved in found],
            "elements": [
                {"path": path, **inner}
                for path, resolved in found
                if resolved.list
                and (inner := self._fields_and_elements(resolved.list.element, (*lists, path)))["fields"]
            ],
        }

    def _fields_under(
        self, base: ResolvedField, parent: ResolvedField, prefix: str
    ) -> Iterator[tuple[str, ResolvedField]]:
        """Yields the path and the field of everything beneath `parent`. `*` stands for any key of a map."""
        for option in parent.options:
            shape = option.shape
            names = list(shape.members) if isinstance(shape, Object) and not shape.recursive else []
            for name in ["*"] if isinstance(shape, MapOf) else names:
                try:
                    resolved = resolve(base, prefix + name)
                except PlanFault:
                    continue
                if not (resolved.in_event_body and self._new_context().hides_bodies):
                    yield prefix + name, resolved
                    yield from self._fields_under(base, resolved, f"{prefix}{name}.")

    def _field(self, path: str, resolved: ResolvedField, lists: tuple[str, ...]) -> dict[str, Any]:
        values = [value for target in resolved.scalars for value in target.shape.enum or ()]
        filters = sample_filters(path, resolved)
        operators = [node.op for node in filters if self._is_allowed(SingleQuery(_inside_lists(lists, node)))]
        return {
            "path": path,
            "types": _types(resolved),
            "nullable": resolved.nullable,
            "enum": values or None,
            "sensitivity": resolved.sensitivity,
            "filter": {"operators": list(dict.fromkeys(operators))},
            "sort": self._sort(path, bool(lists)),
            "aggregate": self._aggregate(path, lists),
        }

    def _sort(self, path: str, in_element: bool) -> dict[str, bool]:
        sort = (Sort(path),)
        paged = not in_element and self._is_allowed(ListQuery(sort=sort))
        return {
            "paged": paged,
            "cursor": paged and self._is_allowed(CursorQuery(sort=sort, size=1)),
            "indexed": paged and not plan_ordering(sort, ALWAYS, self._new_context()).unindexed_field(ALWAYS),
        }

    def _aggregate(self, path: str, lists: Sequence[str]) -> dict[str, list[str]]:
        elements = tuple(Elements(each, MATCH_ALL) for each in lists)
        query = AggregateQuery(elements=elements, metrics=(_COUNT,), limit=1)
        replace = msgspec.structs.replace
        return {
            "groups": [
                each.type
                for each in sample_groups(path)
                if self._is_allowed(replace(query, group_by=(each,)))
            ],
            "metrics": [
                name
                for name, each in sample_metrics(path).items()
                if self._is_allowed(replace(query, metrics=(each,)))
            ],
        }

    def _new_context(self) -> PlanContext:
        return PlanContext(self._rules, self._access, _ANY_TIME)

    def _is_allowed(self, query: Query) -> bool:
        try:
            plan(query, self._new_context())
        except InvalidQuery:
            return False
        return True


def _inside_lists(lists: Sequence[str], node: Filter) -> Filter:
    for path in reversed(lists):
        node = ElementMatch(path, node)
    return node


def _types(resolved: ResolvedField) -> list[str]:
    """Names the types that a field may have, such as `text`, `object` or `list<integer>`."""
    found: list[str] = []
    for option in resolved.options:
        if isinstance(option.shape, ListOf):
            found += [f"list<{each}>" for each in _types(option.element)]
        elif isinstance(option.shape, Scalar):
            found.append(option.shape.type)
        else:
            found.append(_KINDS.get(type(option.shape), "opaque"))
    return found


_COUNT = parts.CountMetric("count")

SAMPLE_RECORD_FILTERS: Sequence[Filter] = (
    MATCH_ALL,
    MATCH_NONE,
    tree.Logical("and", (MATCH_ALL,)),
    tree.Logical("or", (MATCH_ALL,)),
    tree.Logical("nor", (MATCH_ALL,)),
    tree.IdIs("id", "1"),
    tree.IdIn("ids", ("1",)),
    tree.IdIs("aggregate-id", "1"),
    tree.IdIn("aggregate-ids", ("1",)),
    tree.IdIs("tenant-id", "1"),
    tree.IdIs("owner-id", "1"),
    tree.IdIs("space-id", "1"),
    tree.Deletion("all"),
    tree.TextSearch("word"),
    tree.ExpressionTest(Binary("add", ConstantValue(1), ConstantValue(1)), "eq", 2),
)
"""A use of each operator that takes no field."""

_SAMPLE_OPERANDS: Mapping[ValueType, Operand] = {
    "text": "a",
    "uuid": "00000000-0000-0000-0000-000000000000",
    "boolean": True,
    "date": "2000-01-01",
    "time": "00:00:00",
    "duration": "PT0S",
}


def sample_filters(path: str, resolved: ResolvedField) -> Iterator[Filter]:
    """Yields a use of each operator that takes a field."""
    for target in resolved.scalars:
        value = target.shape.enum[0] if target.shape.enum else _SAMPLE_OPERANDS.get(target.shape.type, 0)
        yield from (tree.Comparison(op, path, value) for op in get_args(Comparator))
        yield tree.Between(path, value, value)
        yield from (tree.Membership(op, path, (value,)) for op in _ops(tree.Membership))
    yield from (tree.TextTest(op, path, "a") for op in _ops(tree.TextTest))
    yield from (tree.FieldTest(op, path) for op in _ops(tree.FieldTest))
    yield tree.ElementMatch(path, MATCH_ALL)
    yield from (tree.InPeriod(op, path) for op in _ops(tree.InPeriod))
    yield from (tree.DaysBack(op, path, 1) for op in _ops(tree.DaysBack))
    yield tree.BeforeToday(path, time())
    yield from (tree.AroundNow(op, path) for op in _ops(tree.AroundNow))


def sample_groups(path: str) -> Sequence[parts.Group]:
    """Returns a group of each type on a field."""
    return (
        parts.TermsGroup("key", path),
        parts.HistogramGroup("key", 1, path),
        parts.DateHistogramGroup("key", path, "year"),
        parts.DatePartGroup("key", path, "month-of-year"),
    )


def sample_metrics(path: str) -> Mapping[str, parts.Metric]:
    """Returns a metric of each type on a field, by its name in the descriptor."""
    value = FieldValue(path)
    return {
        **{name: parts.NumericMetric(name, name, value) for name in get_args(parts.NumericFunction)},
        "distinct-count": parts.DistinctCountMetric("value", value),
        "percentile": parts.PercentileMetric("value", value, 50),
        "any": parts.AnyMetric("value", path),
        "first": parts.EdgeMetric("first", "value", path, path),
        "last": parts.EdgeMetric("last", "value", path, path),
    }


def _ops(node: type) -> tuple[Any, ...]:
    return get_args(node.__annotations__["op"])
