"""Plans a grouping query, which is like SQL's GROUP BY.

It checks the query against the schema and the budget's limits, and splits the work between the store and the
gateway, which does the rest in Python.
"""

from collections.abc import Sequence
from functools import partial

from msgspec.structs import replace

from wowquery.errors import InvalidQuery, TooManyGroups
from wowquery.ir.statements import Grouping, GroupOrder
from wowquery.language.aggregation import DerivedMetric
from wowquery.language.nodes import Sort
from wowquery.language.queries import AggregateQuery
from wowquery.model.schema.keys import MAX_INTEGER
from wowquery.planning.aggregation.date_ranges import known_span, widened
from wowquery.planning.aggregation.derived import DerivedMetricChecker, compile_having, require_alias
from wowquery.planning.aggregation.grouping import GroupLowerer, MetricLowerer, lower_elements
from wowquery.planning.aggregation.periods import Span, numbering
from wowquery.planning.aggregation.plan import FLOAT, AggregationPlan, DateGroup, GroupLimit, MetricShapes
from wowquery.planning.aggregation.presenters import presenter
from wowquery.planning.context import PlanContext
from wowquery.planning.faults import PlanFault
from wowquery.planning.scope import joined_models, scoped_filter

MAX_ENTRIES = {"elements": 5, "groupBy": 32, "metrics": 64, "sort": 32}
"""The most entries in each part of a query, whatever the budget."""


def plan_aggregation(query: AggregateQuery, context: PlanContext) -> AggregationPlan:
    """Plans an aggregate query, or raises `InvalidQuery` with all its faults.

    The values to bind to the plan's statement are left in `context.values`.
    """
    _check_sizes(query, context)
    return _AggregationPlanner(query, context).plan()


class _AggregationPlanner:
    """Translates each part of one query, and gathers the results into its plan."""

    def __init__(self, query: AggregateQuery, context: PlanContext) -> None:
        self.query, self.context = query, context
        self.where = scoped_filter(query.filter, context)
        self.unnest, rows = lower_elements(query.elements, context)
        self.shapes: MetricShapes = {}
        self.groups = GroupLowerer(rows)
        self.metrics = MetricLowerer(rows, len(query.group_by))
        self.derivations = DerivedMetricChecker(context, query.group_by, self.shapes)
        self.group_aliases = [group.alias for group in query.group_by]
        self.aliases = [*self.group_aliases, *(metric.alias for metric in query.metrics)]

    def plan(self) -> AggregationPlan:
        query, context = self.query, self.context
        self._lower_groups()
        self._lower_metrics()
        self._check_aliases()
        context.node_count = 0  # `having` has its own allowance of `max-filter-nodes`.
        having = None if query.having is None else compile_having(query.having, self.shapes, context)
        limit = _checked_limit(query, context)
        sort = _total_order(query.sort, self.group_aliases)
        top = limit if query.sort else None
        answer_limit = _answer_limit(limit, context)
        grouping, fetch_limit = self._grouping(sort, top, answer_limit)
        widened_grouping = self._widened(grouping)
        context.raise_violations()
        presenters = {alias: each for alias, shape in self.shapes.items() if (each := presenter(shape))}
        return AggregationPlan(
            grouping=grouping,
            widened=None if widened_grouping is grouping else widened_grouping,
            fetch_limit=fetch_limit,
            groups=self.group_aliases,
            dates=[self._with_span(date, widened_grouping) for date in self.groups.dates],
            metric_columns=self.metrics.metric_columns,
            empty=self.metrics.empty,
            derived=self.derivations.derived,
            having=having,
            sort=() if grouping.order else sort,
            top=top,
            answer_limit=answer_limit,
            aliases=self.aliases,
            presenters=self.groups.presenters | presenters,
        )

    def _lower_groups(self) -> None:
        for index, group in enumerate(self.query.group_by):
            try:
                self.groups.add(group, f"groupBy[{index}]")
            except PlanFault as fault:
                self.context.add_fault(fault, f"groupBy[{index}]")
        for date in self.groups.dates:
            if date.dense and len(self.group_aliases) > 1:
                self.context.add_violation(
                    f"{date.at}.dense", "unsupported-capability", "a dense group must be the only one"
                )

    def _lower_metrics(self) -> None:
        for index, metric in enumerate(self.query.metrics):
            at = f"metrics[{index}]"
            try:
                shape = (
                    self.derivations.add(metric, at)
                    if isinstance(metric, DerivedMetric)
                    else self.metrics.add(metric, at)
                )
            except PlanFault as fault:
                self.context.add_fault(fault, at)
                shape = FLOAT
            self.shapes[metric.alias] = shape

    def _check_aliases(self) -> None:
        groups = len(self.group_aliases)
        for index, alias in enumerate(self.aliases):
            if alias in self.aliases[:index]:
                at = f"groupBy[{index}]" if index < groups else f"metrics[{index - groups}]"
                self.context.add_violation(
                    f"{at}.alias", "value-mismatch", f"{alias!r} is taken: give another alias"
                )
        for index, term in enumerate(self.query.sort):
            try:
                require_alias(term.field, self.aliases, "alias", "field")
            except PlanFault as fault:
                self.context.add_fault(fault, f"sort[{index}]")

    def _grouping(
        self, sort: Sequence[Sort], top: int | None, answer_limit: GroupLimit
    ) -> tuple[Grouping, GroupLimit]:
        """Returns the statement, and the limit on the groups that it may return.

        The store applies the sort and the limit where it can. Otherwise the statement asks for one group over
        the limit, so that too many are noticed.
        """
        context = self.context
        keys, measures = tuple(self.groups.keys), tuple(self.metrics.measures)
        grouping = Grouping(self.where, self.unnest, keys, measures, joined=joined_models(context))
        if not self.group_aliases:
            return grouping, answer_limit
        columns = {alias: index for index, alias in enumerate(self.group_aliases)}
        columns |= {each.alias: each.column for each in self.metrics.metric_columns if each.divisor is None}
        reason = self._reason_to_fetch_all([term.field for term in sort if term.field not in columns], top)
        if reason is None and top is not None:
            order = tuple(GroupOrder(columns[term.field], term.direction == "desc") for term in sort)
            return replace(grouping, order=order, limit=context.slot(top)), answer_limit
        fetch_limit = answer_limit if reason is None else _residual_limit(reason, context)
        return replace(
            grouping, limit=None if fetch_limit.maximum is None else context.slot(fetch_limit.maximum + 1)
        ), fetch_limit

    def _reason_to_fetch_all(self, sorted_in_gateway: Sequence[str], top: int | None) -> str | None:
        """Names the part of the query for which the gateway must fetch every group, if there is one."""
        if self.query.having is not None:
            return "having"
        if self.derivations.windowed:
            return "a window"
        if any(date.dense for date in self.groups.dates):
            return "a dense group"
        if top is not None and sorted_in_gateway:
            return f"a sort by {sorted_in_gateway[0]}"
        return None

    def _widened(self, grouping: Grouping) -> Grouping:
        """Extends the date range backwards, for metrics that read earlier periods."""
        for date in self.groups.dates:
            if lookback := self.derivations.lookback.get(date.alias):
                grouping = widened(grouping, date, lookback, self.context)
        return grouping

    def _with_span(self, date: DateGroup, grouping: Grouping) -> DateGroup:
        """Gives a date group the range of time that the filter allows."""
        return replace(date, span=self.context.per_call(partial(_bind_calendar, date, grouping)))


def _bind_calendar(date: DateGroup, grouping: Grouping, _: object, context: PlanContext) -> Span | None:
    """Binds the boundaries of a date group's periods, and returns the span that they cover.

    If the filter gives no range, they are provisional, and the gateway binds the real ones.
    """
    span = known_span(date, grouping, context.values)
    context.values[date.key.slot] = numbering(date.periods, (span or date.periods.padded(0, 0),)).calendar
    return span


def _total_order(sort: Sequence[Sort], groups: Sequence[str]) -> list[Sort]:
    """Returns the sort, followed by the groups that it does not name."""
    terms: dict[str, Sort] = {}
    for term in (*sort, *map(Sort, groups)):
        terms.setdefault(term.field, term)
    return list(terms.values())


def _check_sizes(query: AggregateQuery, context: PlanContext) -> None:
    """Raises at once if a part has too many entries, so that a huge query is refused as quickly as a small
    one.
    """
    parts = (query.elements, query.group_by, query.metrics, query.sort)
    for (member, maximum), part in zip(MAX_ENTRIES.items(), parts, strict=True):
        if len(part) > maximum:
            context.add_violation(
                member, "size-out-of-range", f"{member} has {len(part)} entries: give at most {maximum}"
            )
    context.raise_violations()


def _checked_limit(query: AggregateQuery, context: PlanContext) -> int | None:
    limit, maximum = query.limit, context.budget.max_list_size
    if limit is None:
        return None
    if limit < 1:
        context.add_violation("limit", "size-out-of-range", f"limit {limit} is below 1")
    elif limit > maximum > 0:
        hint = f"ask for fewer groups, or raise {context.access.setting('max-list-size')}"
        context.add_violation("limit", "size-out-of-range", f"limit {limit} is above {maximum}: {hint}")
    return min(limit, MAX_INTEGER - 1)


def _answer_limit(limit: int | None, context: PlanContext) -> GroupLimit:
    """Returns the limit on the groups in the answer.

    More are an error, because without a sort and a limit nothing says which to leave out.
    """
    maximum = limit or context.budget.max_list_size or None
    hint = "raise limit" if limit else f"raise {context.access.setting('max-list-size')}"
    message = f"there are more than {maximum} groups: give a sort and a limit, narrow the filter, or {hint}"
    return GroupLimit(maximum, lambda: TooManyGroups(message))


def _residual_limit(reason: str, context: PlanContext) -> GroupLimit:
    """Returns the limit on the groups that are fetched for the gateway to work on: the budget's
    `max-residual-groups`.
    """
    maximum = context.budget.max_residual_groups or None
    message = (
        f"{reason} needs every group, and there are more than {maximum}: narrow the filter, "
        f"or raise {context.access.setting('max-residual-groups')}"
    )
    return GroupLimit(maximum, lambda: InvalidQuery.at("groupBy", "residual-groups-exceeded", message))
