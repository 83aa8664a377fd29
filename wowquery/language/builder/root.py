"""`F` itself: the start of every field's path, and the builders that take no field."""

from collections.abc import Iterable
from typing import Any, Final, Literal

from wowquery.language.aggregation import CountMetric, Metric
from wowquery.language.builder.fields import (
    CallableField,
    FieldPath,
    Formula,
    builder,
    checked_attribute,
    path_of,
)
from wowquery.language.builder.metrics import MetricAlias
from wowquery.language.builder.operators import checked_tuple
from wowquery.language.builder.references import NamedModel, ReferenceName, References, ReferrerSet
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
    """Builds filters, sorts, groups and metrics. `F` is its one instance.

    `F.state.total` and `F["state.total"]` name a field. The name of a method is a field too until it is
    called: `F.count()` is a metric, and `F.count > 1` is a filter on the field `count`.
    """

    refs = References("refs")
    """A snapshot's references: `F.refs.customer.state.name` is a field of the customer that it names."""

    def __getattr__(self, name: str) -> FieldPath:
        """Returns the field of this name."""
        return FieldPath(checked_attribute(name))

    def __getitem__(self, path: str) -> FieldPath:
        """Returns the field at a dotted path.

        Use it for a name that is no Python identifier or starts with `_`.
        """
        return FieldPath(path_of(path))

    def __repr__(self) -> str:
        return "F"

    def _bind_builder(self, name: str, method: Any) -> Any:
        return CallableField(name, method)

    @builder
    def all(self, *filters: Filter) -> Filter:
        """Matches if all the filters do, as `&` does. With no filters it matches everything."""
        return _combined("and", filters, MATCH_ALL)

    @builder
    def any(self, *filters: Filter) -> Filter:
        """Matches if any of the filters does, as `|` does. With no filters it matches nothing."""
        return _combined("or", filters, MATCH_NONE)

    @builder
    def nor(self, *filters: Filter) -> Filter:
        """Matches if none of the filters does. With no filters it matches everything."""
        return ~_combined("or", filters, MATCH_NONE) if filters else MATCH_ALL

    @builder
    def match_all(self) -> Filter:
        """Matches every record."""
        return MATCH_ALL

    @builder
    def match_none(self) -> Filter:
        """Matches no record."""
        return MATCH_NONE

    @builder
    def id(self, value: Id) -> Filter:
        """Matches the records with this id: an aggregate's id, or a dataset's one-column identity."""
        return build(IdIs, op="id", value=value)

    @builder
    def aggregate_id(self, value: Id) -> Filter:
        """Matches the records of the aggregate with this id. It is the same as `id`."""
        return build(IdIs, op="aggregate-id", value=value)

    @builder
    def tenant_id(self, value: Id) -> Filter:
        """Matches the records of this tenant. It never widens the reader's scope."""
        return build(IdIs, op="tenant-id", value=value)

    @builder
    def owner_id(self, value: Id) -> Filter:
        """Matches the records that have this owner. It never widens the reader's scope."""
        return build(IdIs, op="owner-id", value=value)

    @builder
    def space_id(self, value: Id) -> Filter:
        """Matches the records in this space. It never widens the reader's scope."""
        return build(IdIs, op="space-id", value=value)

    @builder
    def ids(self, values: Iterable[Id]) -> Filter:
        """Matches the records with any of these ids. With no ids it matches nothing."""
        return _id_in("ids", checked_tuple(values))

    @builder
    def aggregate_ids(self, values: Iterable[Id]) -> Filter:
        """Matches the records of the aggregates with these ids. It is the same as `ids`."""
        return _id_in("aggregate-ids", checked_tuple(values))

    @builder
    def deletion(self, state: DeletionState) -> Filter:
        """Chooses `active` snapshots, which is the default, `deleted` ones or `all`.

        It may stand only at the top of a filter or in its top `and`.
        """
        return build(Deletion, state=state)

    @builder
    def search(
        self, query: str, *, fields: Iterable[FieldPath | str] = (), mode: SearchMode = "terms"
    ) -> Filter:
        """Matches records whose text has all the words of `query` or, with `mode="phrase"`, has them in a
        row.

        It looks in `fields`, which must be marked `Text()`, or by default in all such fields.
        """
        return build(
            TextSearch, query=query, fields=[path_of(field) for field in checked_tuple(fields)], mode=mode
        )

    @builder
    def referrers(self, model: NamedModel | str, reference: ReferenceName) -> ReferrerSet:
        """Returns the snapshots of `model` whose reference of this name points at a record.

        Test them with `any`: `F.referrers(invoices, "customer").any(F.state.status == "OVERDUE")`.
        """
        return ReferrerSet(model, reference)

    @builder
    def constant(self, value: Number) -> Formula:
        """Returns a number as a formula. Beside a field, a plain number does as well."""
        return Formula(build(ConstantValue, value=value))

    @builder
    def date_diff(self, start: FieldPath | str, end: FieldPath | str, unit: DiffUnit) -> Formula:
        """Returns a formula for the time from one field to another, in `unit` and with its fraction.

        A day is 24 hours.
        """
        return Formula(build(DateDiff, start=path_of(start), end=path_of(end), unit=unit))

    @builder
    def count(self, alias: str = "count", *, filter: Filter = MATCH_ALL) -> Metric:
        """Counts each group's rows, or those of them that match `filter`."""
        return build(CountMetric, alias=alias, filter=filter)

    @builder
    def metric_ref(self, alias: str) -> MetricAlias:
        """Refers to a metric by its alias, for `having`, a sort, a window or a derived metric."""
        return MetricAlias(alias)


def _combined(op: Literal["and", "or"], filters: Iterable[Filter], if_none: Filter) -> Filter:
    operands = tuple(operand for each in filters for operand in operands_of(op, each))
    if len(operands) > 1:
        return Logical(op, operands)
    return operands[0] if operands else if_none


def _id_in(op: str, values: tuple[Id, ...]) -> Filter:
    return build(IdIn, op=op, values=values) if values else MATCH_NONE


F: Final = QueryBuilder()
"""Builds the parts of a query, as in `(F.state.status == "PAID") & (F.state.total >= 100)`."""
