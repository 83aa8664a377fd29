"""Compiles the core's conditions to SQL predicates, and a statement's filter to the terms of its WHERE.

A predicate is true exactly where its condition holds, and false or null elsewhere. Every index starts with
the tenant, so this module also has the means to use one in a query over all tenants.
"""

import operator
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any, assert_never

import sqlalchemy as sa

from wowquery.spi.plan import (
    AllOf,
    AnyElement,
    AnyOf,
    AnyReferrer,
    AnyTarget,
    Compare,
    Computed,
    Condition,
    Exists,
    Field,
    In,
    IsNull,
    Not,
    Search,
    SnapshotMatches,
    TextMatch,
    joins_of,
    may_be_refused,
)
from wowquery.stores.shared.indexes import conjuncts, equalities, uses_index_range, uses_lookup_index
from wowquery_sql.compiler.compilation import Compilation
from wowquery_sql.compiler.expressions import ExpressionCompiler
from wowquery_sql.dialect import Dialect
from wowquery_sql.fields import ComparisonOrIn, Relation, Sql, SqlFields, TypedSql
from wowquery_sql.statements import inline, operand
from wowquery_sql.text import successor, to_prefix_key

_BUNDLE_SIZE = 32
_MAX_LOOKUPS = 4

COMPARISONS: dict[str, Callable[[Any, Any], Any]] = {
    "eq": operator.eq,
    "gt": operator.gt,
    "gte": operator.ge,
    "lt": operator.lt,
    "lte": operator.le,
}

_MAX_SEPARATE_TESTS = 4


@dataclass(frozen=True)
class ContainsAll:
    """The test that a list holds the values of all these slots.

    The planner lowers `contains-all` to a test for each value. Many are cheaper to compile and to run as one.
    """

    field: Field
    slots: tuple[int, ...]


def record_filter(
    compilation: Compilation, where: Condition, unindexed: Sequence[Condition] = ()
) -> list[Sql]:
    """The terms of a statement's WHERE. The server must not choose an index for the parts in `unindexed`."""
    relation = compilation.relation
    if uses_lookup_index(relation, where):
        unindexed = [part for part in conjuncts(where) if names_tenants(relation, part)]
    terms = filter_terms(compilation, where, unindexed)
    lookups = (found for found in map(relation.candidates, conjuncts(where)) if found is not None)
    return [*terms, *islice(lookups, _MAX_LOOKUPS), *relation.visible_where]


def filter_terms(
    compilation: Compilation, where: Condition, unindexed: Sequence[Condition] = ()
) -> list[Sql]:
    """Those terms of `record_filter` that the condition itself stands for."""
    relation, conditions = compilation.relation, ConditionCompiler(compilation, compilation.relation)
    tenant = equalities(where).get(relation.tenant.steps) if relation.tenant else None
    parts, terms = list(conjuncts(where)), []
    # Parts that can raise an error are tested last, only on records that match the rest. The quick form
    # need not, since its failure only makes the thorough one run.
    last = [] if compilation.quick else list(filter(may_be_refused, parts))
    for part in _merge_element_tests([part for part in parts if part not in last]):
        if isinstance(part, SnapshotMatches):
            terms.append(conditions.snapshot_matches(part.condition, tenant))
        else:
            term = conditions.translate(part)
            # A term that rules out a missing target would let the server turn the left join around.
            term = opaque(term) if joins_of(part.field if isinstance(part, ContainsAll) else part) else term
            terms.append(compilation.dialect.unindexed(term) if part in unindexed else term)
    if last:
        terms.append(
            short_circuit_and(
                [sa.and_(sa.true(), *_bundled(sa.and_, terms)), *map(conditions.translate, last)]
            )
        )
    return _bundled(sa.and_, terms)


def filter_in_all_tenants(compilation: Compilation, where: Condition) -> list[Sql]:
    """As `record_filter`, for a statement that reads every match, and may do so across tenants."""
    return [*record_filter(compilation, where), *in_all_tenants(compilation, where)]


class ConditionCompiler:
    """Compiles conditions on the fields of a record, or of a list's element."""

    def __init__(self, compilation: Compilation, fields: SqlFields) -> None:
        self._compilation = compilation
        self._dialect = compilation.dialect
        self._fields = fields

    def translate(self, node: Condition | ContainsAll, negated: bool = False) -> Sql:
        """The predicate for a condition, or for its opposite if `negated`."""
        # SQLite's parser has a shallow stack. It lasts longest if only leaves are negated and the deepest
        # part of each junction comes first.
        match node:
            case Not(part):
                return self.translate(part, not negated)
            case AllOf(parts) | AnyOf(parts):
                ordered = sorted(parts, key=depth, reverse=True)
                each = _merge_element_tests(ordered) if isinstance(node, AllOf) else ordered
                terms = [self.translate(part, negated) for part in each]
                if isinstance(node, AllOf) != negated:
                    return sa.and_(sa.true(), *_bundled(sa.and_, terms))
                return sa.or_(sa.false(), *_bundled(sa.or_, terms))
            case AnyTarget() | AnyReferrer():
                found = self._compilation.relation.semi_join(node)
                return sa.not_(found) if negated else found
            case ContainsAll():
                return sa.not_(self._contains_all(node)) if negated else self._contains_all(node)
            case IsNull() | Exists() | AnyElement() if negated:
                return sa.not_(self._leaf(node))
            case _:
                return sa.Grouping(self._leaf(node)).is_not(sa.true()) if negated else self._leaf(node)

    def _leaf(
        self,
        node: Compare | In | TextMatch | IsNull | Exists | AnyElement | Search | Computed | SnapshotMatches,
    ) -> Sql:
        match node:
            case Compare(field, comparison, slot):
                return self._test(field, comparison, slot)
            case In(field, slot):
                return self._test(field, "in", slot)
            case TextMatch():
                return self._text_match(node)
            case IsNull(field):
                return self._fields.is_null(field)
            case Exists(field):
                return self._fields.exists(field)
            case AnyElement(field, condition):
                return self._any_element(field, condition)
            case Search():
                return self._compilation.relation.search(node)
            case Computed(expression, comparison, slot):
                value = ExpressionCompiler(self._compilation, self._fields).resolve(expression)
                custom = None if value.custom_test is None else value.custom_test(comparison, slot)
                return _compare(value, comparison, slot) if custom is None else custom
            case SnapshotMatches(condition):
                return self.snapshot_matches(condition, None)
            case _:
                assert_never(node)

    def _test(self, field: Field, test: ComparisonOrIn, slot: int) -> Sql:
        typed = self._fields.resolve(field)
        if typed.custom_test is not None and (custom := typed.custom_test(test, slot)) is not None:
            return custom
        if test in ("eq", "in"):
            return compare_with_slot(self._dialect, for_equality(typed.native or typed), test, slot)
        return _compare(self._compilation.comparable(self._fields, field, slot), test, slot)

    def _any_element(self, field: Field, condition: Condition) -> Sql:
        def test(dialect: Dialect, element: SqlFields) -> Sql:
            return ConditionCompiler(replace(self._compilation, dialect=dialect), element).translate(
                condition
            )

        if (
            self._compilation.quick
            and (own := self._dialect.any_element(self._fields, field, test)) is not None
        ):
            return own
        source, element = self._fields.elements(field)
        return exists(source, test(self._dialect, element))

    def _contains_all(self, node: ContainsAll) -> Sql:
        source, element = self._fields.elements(node.field)
        each = element.resolve(Field((), node.field.type))
        found = sa.select(sa.func.count(each.sql.distinct())).select_from(source).correlate_except(source)
        found = found.where(self._dialect.in_list(each.sql, each.codec, node.slots))
        return found.scalar_subquery() == operand(node.slots, sa.BigInteger(), lambda keys: len(set(keys)))

    def _text_match(self, node: TextMatch) -> Sql:
        typed = self._fields.resolve(node.field)
        codec = typed.codec
        part = operand(node.slot, codec.type, codec.encode)

        def test(text: Sql) -> Sql:
            if node.where == "contains":
                return self._dialect.position(text, part) > inline(0)
            if node.where == "ends-with":
                return sa.func.substr(text, sa.func.length(text) - sa.func.length(part) + inline(1)) == part
            return sa.func.substr(text, inline(1), sa.func.length(part)) == part

        if node.folded:
            return self._dialect.match_ignoring_case(typed, node, test)
        if node.where != "starts-with" or not self._compilation.quick:
            return test(typed.sql)
        return self._in_range_of_prefix(node.field, node.slot)

    def _in_range_of_prefix(self, field: Field, slot: int) -> Sql:
        text = self._compilation.comparable(self._fields, field, slot)
        codec = text.codec
        self._compilation.assumptions.append(lambda values: successor(codec.encode(values[slot]) or "") != "")
        ceiling = operand(slot, codec.type, lambda prefix: successor(codec.encode(prefix)))
        return sa.and_(_compare(text, "gte", slot), text.sql < ceiling)

    def snapshot_matches(self, condition: Condition, tenant: int | None) -> Sql:
        """The test that an event record's aggregate has a snapshot that meets the condition.

        `tenant` is the slot that the statement's own filter fixes the tenant to, if it does.
        """
        snapshots = self._compilation.relation.snapshots
        matches = ConditionCompiler(replace(self._compilation, relation=snapshots), snapshots).translate(
            condition
        )
        their_tenant, their_id = map(snapshots.resolve, snapshots.key)
        own_tenant, own_id = (self._fields.resolve(field).sql for field in snapshots.key)
        if tenant is None or not uses_index_range(snapshots, condition):
            return exists(snapshots.source, their_tenant.sql == own_tenant, their_id.sql == own_id, matches)
        # An owner has few of a tenant's aggregates, so start from those.
        ids = sa.select(their_id.sql).where(_compare(their_tenant, "eq", tenant), matches)
        return own_id.in_(ids.correlate(None))


def opaque(test: Sql) -> Sql:
    """A test that is never null, and from which no server's planner chooses an index or a way to join."""
    return sa.Grouping(test).is_(sa.true())


def short_circuit_and(tests: Sequence[Sql]) -> Sql:
    """An AND in which the server evaluates each test only where those before it hold."""
    *earlier, last = tests
    return sa.case(*((sa.Grouping(test).is_not(sa.true()), sa.false()) for test in earlier), else_=last)


def _bundled(join: Callable[..., Sql], terms: list[Sql]) -> list[Sql]:
    """Nest many terms in groups. A flat chain parses as deep as it is long, and servers limit that."""
    if len(terms) <= 2 * _BUNDLE_SIZE:
        return terms
    rest = range(_BUNDLE_SIZE, len(terms), _BUNDLE_SIZE)
    bundles = [opaque(join(*terms[at : at + _BUNDLE_SIZE])) for at in rest]
    return [*terms[:_BUNDLE_SIZE], *_bundled(join, bundles)]


def compare_with_slot(dialect: Dialect, typed: TypedSql, test: ComparisonOrIn, slot: int) -> Sql:
    """The plain comparison of an expression with a slot's value, or with its values for `in`."""
    return dialect.in_list(typed.sql, typed.codec, slot) if test == "in" else _compare(typed, test, slot)


def _compare(typed: TypedSql, comparison: str, slot: int) -> Sql:
    result: Sql = COMPARISONS[comparison](typed.sql, operand(slot, typed.codec.type, typed.codec.encode))
    return result


def for_equality(typed: TypedSql) -> TypedSql:
    """The form in which a field is tested for equality: its prefix key, if it has one."""
    if typed.prefix_key is None:
        return typed
    codec = typed.codec
    return TypedSql(typed.prefix_key, replace(codec, encode=lambda text: to_prefix_key(codec.encode(text))))


def exists(source: sa.FromClause, *where: Sql) -> Sql:
    """`EXISTS (SELECT 1 FROM source WHERE ...)`, correlated with the query around it."""
    return sa.select(inline(1)).select_from(source).where(*where).correlate_except(source).exists()


def depth(node: Condition) -> int:
    """How many levels a condition has below its top."""
    match node:
        case AllOf(parts) | AnyOf(parts):
            return 1 + max(map(depth, parts), default=0)
        case Not(part):
            return depth(part)
        case AnyElement(_, part) | SnapshotMatches(part) | AnyTarget(_, part) | AnyReferrer(_, part):
            return 1 + depth(part)
        case _:
            return 0


def _merge_element_tests(conjuncts: Sequence[Condition]) -> list[Condition | ContainsAll]:
    """Replace the element tests on one list with a `ContainsAll`, where there are many of them."""
    wanted: dict[Field, dict[Condition, int]] = defaultdict(dict)
    for part in conjuncts:
        match part:
            case AnyElement(field, Compare(Field(()), "eq", slot)):
                wanted[field][part] = slot
    many = {field: tests for field, tests in wanted.items() if len(tests) > _MAX_SEPARATE_TESTS}
    taken = {part for tests in many.values() for part in tests}
    rest = (part for part in conjuncts if part not in taken)
    return [*rest, *(ContainsAll(field, tuple(tests.values())) for field, tests in many.items())]


def names_tenants(relation: Relation, condition: Condition) -> bool:
    """Whether the condition compares the tenant with one value or with several."""
    return isinstance(condition, Compare | In) and condition.field == relation.tenant


def spans_tenants(relation: Relation, where: Condition) -> bool:
    """Whether the filter leaves the tenant open, and only that keeps it from using the ordered indexes."""
    if relation.tenant is None or relation.row_id is None or uses_lookup_index(relation, where):
        return False
    return not any(names_tenants(relation, part) for part in conjuncts(where))


def tenant_column(relation: Relation) -> Sql:
    """The SQL for a record's tenant."""
    return relation.resolve(relation.key[0]).sql


def all_tenants(relation: Relation) -> sa.Subquery:
    """A subquery of the distinct tenants, which finds each with one index seek."""
    tenant = tenant_column(relation)
    first = sa.select(sa.func.min(tenant).label("tenant")).correlate(None)
    found = first.cte(recursive=True, nesting=True)
    following = sa.select(sa.func.min(tenant)).where(tenant > found.c.tenant).correlate(found)
    found = found.union_all(sa.select(following.scalar_subquery()).where(found.c.tenant.is_not(None)))
    return sa.select(found.c.tenant).subquery()


def in_all_tenants(compilation: Compilation, where: Condition) -> list[Sql]:
    """The term `tenant IN (all tenants)`, if that lets an index answer the filter. It is always true."""
    relation = compilation.relation
    if not (spans_tenants(relation, where) and uses_index_range(relation, where)):
        return []
    return [compilation.dialect.in_subquery(tenant_column(relation), sa.select(all_tenants(relation)))]
