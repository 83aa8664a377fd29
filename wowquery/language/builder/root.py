"""`F` itself: the way to every field, and the builders that take none."""

from collections.abc import Iterable
from typing import Any, Final, Literal

from wowquery.language.aggregation import CountMetric, Metric
from wowquery.language.builder.fields import BuilderField, FieldPath, Formula, attribute, builder, path_of
from wowquery.language.builder.metrics import MetricName
from wowquery.language.builder.operators import listed
from wowquery.language.expressions import ConstantValue, DateDiff, DiffUnit
from wowquery.language.filters import (
    MATCH_ALL,
    MATCH_NONE,
    Deletion,
    DeletionState,
    Filter,
    IdIn,
    IdIs,
    Logical,
    SearchMode,
    TextSearch,
    operands_of,
)
from wowquery.language.nodes import Id, Number
from wowquery.language.parsing import build


class QueryBuilder:
    def __getattr__(self, name: str) -> FieldPath:
        return FieldPath(attribute(name))

    def __getitem__(self, path: str) -> FieldPath:
        return FieldPath(path_of(path))

    def __repr__(self) -> str:
        return "F"

    def _member(self, name: str, method: Any) -> Any:
        return BuilderField(name, method)

    @builder
    def all(self, *filters: Filter) -> Filter:
        """Everything, if there are none."""
        return _combined("and", filters, MATCH_ALL)

    @builder
    def any(self, *filters: Filter) -> Filter:
        """Nothing, if there are none."""
        return _combined("or", filters, MATCH_NONE)

    @builder
    def nor(self, *filters: Filter) -> Filter:
        return ~_combined("or", filters, MATCH_NONE) if filters else MATCH_ALL

    @builder
    def match_all(self) -> Filter:
        return MATCH_ALL

    @builder
    def match_none(self) -> Filter:
        return MATCH_NONE

    @builder
    def id(self, value: Id) -> Filter:
        return build(IdIs, op="id", value=value)

    @builder
    def aggregate_id(self, value: Id) -> Filter:
        return build(IdIs, op="aggregate-id", value=value)

    @builder
    def tenant_id(self, value: Id) -> Filter:
        return build(IdIs, op="tenant-id", value=value)

    @builder
    def owner_id(self, value: Id) -> Filter:
        return build(IdIs, op="owner-id", value=value)

    @builder
    def space_id(self, value: Id) -> Filter:
        return build(IdIs, op="space-id", value=value)

    @builder
    def ids(self, values: Iterable[Id]) -> Filter:
        return _among("ids", listed(values))

    @builder
    def aggregate_ids(self, values: Iterable[Id]) -> Filter:
        return _among("aggregate-ids", listed(values))

    @builder
    def deletion(self, state: DeletionState) -> Filter:
        return build(Deletion, state=state)

    @builder
    def search(
        self, query: str, *, fields: Iterable[FieldPath | str] = (), mode: SearchMode = "terms"
    ) -> Filter:
        return build(TextSearch, query=query, fields=[path_of(field) for field in listed(fields)], mode=mode)

    @builder
    def constant(self, value: Number) -> Formula:
        return Formula(build(ConstantValue, value=value))

    @builder
    def date_diff(self, start: FieldPath | str, end: FieldPath | str, unit: DiffUnit) -> Formula:
        """The time from one field to another, with its fraction."""
        return Formula(build(DateDiff, start=path_of(start), end=path_of(end), unit=unit))

    @builder
    def count(self, alias: str = "count", *, filter: Filter = MATCH_ALL) -> Metric:
        return build(CountMetric, alias=alias, filter=filter)

    @builder
    def metric_ref(self, alias: str) -> MetricName:
        """A metric, for `having`, a window or a derived metric."""
        return MetricName(alias)


def _combined(op: Literal["and", "or"], filters: Iterable[Filter], if_none: Filter) -> Filter:
    operands = tuple(operand for each in filters for operand in operands_of(op, each))
    if len(operands) > 1:
        return Logical(op, operands)
    return operands[0] if operands else if_none


def _among(op: str, values: tuple[Id, ...]) -> Filter:
    return build(IdIn, op=op, values=values) if values else MATCH_NONE


F: Final = QueryBuilder()
