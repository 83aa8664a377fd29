"""Checks an aggregate query, and decides what the store does and what the core does.

How many groups an aggregate query may ask for, fetch and answer with.
"""

from collections.abc import Sequence

from msgspec.structs import replace

from wowquery.errors import InvalidQuery, TooManyGroups
from wowquery.ir.statements import Grouping, GroupOrder
from wowquery.language.aggregation import DerivedMetric
from wowquery.language.nodes import Sort
from wowquery.language.queries import AggregateQuery
from wowquery.model.schema.keys import MAX_INTEGER
from wowquery.planning.aggregation.date_ranges import known_span, widened
from wowquery.planning.aggregation.derived import Derivations, having_test, require_alias
from wowquery.planning.aggregation.grouping import Groups, Metrics, unnested
from wowquery.planning.aggregation.periods import numbering
from wowquery.planning.aggregation.plan import FLOAT, AggregationPlan, DateGroup, GroupLimit, MetricShapes
from wowquery.planning.aggregation.presenters import presenter
from wowquery.planning.context import PlanContext
from wowquery.planning.faults import PlanFault
from wowquery.planning.scope import scoped_filter


def plan_aggregation(query: AggregateQuery, lowering: PlanContext) -> AggregationPlan:
    """Raises `InvalidQuery` with every fault. The plan's values are `lowering.values`."""
    check_sizes(query, lowering)
    return _Planner(query, lowering).plan()


class _Planner:
    def __init__(self, query: AggregateQuery, lowering: PlanContext) -> None:
        self.query, self.lowering = query, lowering
        self.where = scoped_filter(query.filter, lowering)
        self.unnest, level = unnested(query.elements, lowering)
        self.shapes: MetricShapes = {}
        self.groups = Groups(level)
        self.metrics = Metrics(level, len(query.group_by))
        self.derivations = Derivations(lowering, query.group_by, self.shapes)
        self.group_aliases = [group.alias for group in query.group_by]
        self.aliases = [*self.group_aliases, *(metric.alias for metric in query.metrics)]

    def plan(self) -> AggregationPlan:
        query, lowering = self.query, self.lowering
        self._lower_groups()
        self._lower_metrics()
        self._check_aliases()
        lowering.nodes = 0
        having = None if query.having is None else having_test(query.having, self.shapes, lowering)
        limit = asked_limit(query, lowering)
        sort = _total_order(query.sort, self.group_aliases)
        top = limit if query.sort else None
        answer_limit = answer_ceiling(limit, lowering)
        grouping, fetch_limit = self._grouping(sort, top, answer_limit)
        earlier = self._widened(grouping)
        lowering.raise_violations()
        presenters = {alias: each for alias, shape in self.shapes.items() if (each := presenter(shape))}
        return AggregationPlan(
            grouping=grouping,
            widened=None if earlier is grouping else earlier,
            fetch_limit=fetch_limit,
            groups=self.group_aliases,
            dates=[self._with_span(date, earlier) for date in self.groups.dates],
            metric_columns=self.metrics.figures,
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
            except PlanFault as refusal:
                self.lowering.note(refusal, f"groupBy[{index}]")
        for date in self.groups.dates:
            if date.dense and len(self.group_aliases) > 1:
                self.lowering.refuse(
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
            except PlanFault as refusal:
                self.lowering.note(refusal, at)
                shape = FLOAT
            self.shapes[metric.alias] = shape

    def _check_aliases(self) -> None:
        groups = len(self.group_aliases)
        for index, alias in enumerate(self.aliases):
            if alias in self.aliases[:index]:
                at = f"groupBy[{index}]" if index < groups else f"metrics[{index - groups}]"
                self.lowering.refuse(
                    f"{at}.alias", "value-mismatch", f"{alias!r} is taken: give another alias"
                )
        for index, term in enumerate(self.query.sort):
            try:
                require_alias(term.field, self.aliases, "alias", "field")
            except PlanFault as refusal:
                self.lowering.note(refusal, f"sort[{index}]")

    def _grouping(
        self, sort: Sequence[Sort], top: int | None, answer_limit: GroupLimit
    ) -> tuple[Grouping, GroupLimit]:
        """It fetches one group too many, so that too many are noticed."""
        lowering = self.lowering
        grouping = Grouping(self.where, self.unnest, tuple(self.groups.keys), tuple(self.metrics.measures))
        if not self.group_aliases:
            return grouping, answer_limit
        columns = {alias: index for index, alias in enumerate(self.group_aliases)}
        columns |= {each.alias: each.column for each in self.metrics.figures if each.divisor is None}
        reason = self._needs_every_group([term.field for term in sort if term.field not in columns], top)
        if reason is None and top is not None:
            order = tuple(GroupOrder(columns[term.field], term.direction == "desc") for term in sort)
            return replace(grouping, order=order, limit=lowering.slot(top)), answer_limit
        fetch_limit = answer_limit if reason is None else residual_ceiling(reason, lowering)
        return replace(
            grouping, limit=None if fetch_limit.most is None else lowering.slot(fetch_limit.most + 1)
        ), fetch_limit

    def _needs_every_group(self, sorted_in_core: Sequence[str], top: int | None) -> str | None:
        if self.query.having is not None:
            return "having"
        if self.derivations.windowed:
            return "a window"
        if any(date.dense for date in self.groups.dates):
            return "a dense group"
        if top is not None and sorted_in_core:
            return f"a sort by {sorted_in_core[0]}"
        return None

    def _widened(self, grouping: Grouping) -> Grouping:
        for date in self.groups.dates:
            if reach := self.derivations.reach.get(date.alias):
                grouping = widened(grouping, date, reach, self.lowering)
        return grouping

    def _with_span(self, date: DateGroup, grouping: Grouping) -> DateGroup:
        span = known_span(date, grouping, self.lowering.values)
        stand_in = span or date.periods.padded(0, 0)
        self.lowering.values[date.key.slot] = numbering(date.periods, (stand_in,)).calendar
        return replace(date, span=span)


def _total_order(sort: Sequence[Sort], groups: Sequence[str]) -> list[Sort]:
    terms: dict[str, Sort] = {}
    for term in (*sort, *map(Sort, groups)):
        terms.setdefault(term.field, term)
    return list(terms.values())


MOST = {"elements": 5, "groupBy": 32, "metrics": 64, "sort": 32}


def check_sizes(query: AggregateQuery, lowering: PlanContext) -> None:
    """It raises at once, so that a huge query is refused as quickly as a small one."""
    parts = (query.elements, query.group_by, query.metrics, query.sort)
    for (member, most), part in zip(MOST.items(), parts, strict=True):
        if len(part) > most:
            lowering.refuse(
                member, "size-out-of-range", f"{member} has {len(part)} entries: give at most {most}"
            )
    lowering.raise_violations()


def asked_limit(query: AggregateQuery, lowering: PlanContext) -> int | None:
    limit, most = query.limit, lowering.budget.max_list_size
    if limit is None:
        return None
    if limit < 1:
        lowering.refuse("limit", "size-out-of-range", f"limit {limit} is below 1")
    elif limit > most > 0:
        way = f"ask for fewer groups, or raise {lowering.access.setting('max-list-size')}"
        lowering.refuse("limit", "size-out-of-range", f"limit {limit} is above {most}: {way}")
    return min(limit, MAX_INTEGER - 1)


def answer_ceiling(limit: int | None, lowering: PlanContext) -> GroupLimit:
    """For an answer that is not cut: without a sort and a limit, nothing says which groups to leave out."""
    most = limit or lowering.budget.max_list_size or None
    way = "raise limit" if limit else f"raise {lowering.access.setting('max-list-size')}"
    message = f"there are more than {most} groups: give a sort and a limit, narrow the filter, or {way}"
    return GroupLimit(most, lambda: TooManyGroups(message))


def residual_ceiling(reason: str, lowering: PlanContext) -> GroupLimit:
    most = lowering.budget.max_residual_groups or None
    message = (
        f"{reason} needs every group, and there are more than {most}: narrow the filter, "
        f"or raise {lowering.access.setting('max-residual-groups')}"
    )
    return GroupLimit(most, lambda: InvalidQuery.at("groupBy", "residual-groups-exceeded", message))
