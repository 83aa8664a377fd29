"""Checks an aggregate query, and decides what the store does and what the core does."""

from collections.abc import Sequence

from msgspec.structs import replace

from wowquery.ir.statements import Grouping, GroupOrder
from wowquery.language.aggregation import DerivedMetric
from wowquery.language.nodes import Sort
from wowquery.language.queries import AggregateQuery
from wowquery.planning.aggregation.aliases import require_alias
from wowquery.planning.aggregation.derivations import Derivations
from wowquery.planning.aggregation.groups import Groups
from wowquery.planning.aggregation.having import having_test
from wowquery.planning.aggregation.levels import unnested
from wowquery.planning.aggregation.limits import answer_ceiling, asked_limit, check_sizes, residual_ceiling
from wowquery.planning.aggregation.metrics import Metrics
from wowquery.planning.aggregation.periods import numbering
from wowquery.planning.aggregation.plan import FLOAT, AggregationPlan, Ceiling, DateGroup, Shapes
from wowquery.planning.aggregation.presenters import presenter
from wowquery.planning.aggregation.ranges import known_span, widened
from wowquery.planning.lowering import Lowering
from wowquery.planning.refusal import Refusal
from wowquery.planning.scope import scoped


def plan_aggregation(query: AggregateQuery, lowering: Lowering) -> AggregationPlan:
    """Raises `InvalidQuery` with every fault. The plan's values are `lowering.values`."""
    check_sizes(query, lowering)
    return _Planner(query, lowering).plan()


class _Planner:
    def __init__(self, query: AggregateQuery, lowering: Lowering) -> None:
        self.query, self.lowering = query, lowering
        self.where = scoped(query.filter, lowering)
        self.unnest, level = unnested(query.elements, lowering)
        self.shapes: Shapes = {}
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
        cut = limit if query.sort else None
        answered = answer_ceiling(limit, lowering)
        grouping, fetched = self._grouping(sort, cut, answered)
        earlier = self._widened(grouping)
        lowering.finish()
        presenters = {alias: each for alias, shape in self.shapes.items() if (each := presenter(shape))}
        return AggregationPlan(
            grouping=grouping,
            widened=None if earlier is grouping else earlier,
            fetched=fetched,
            groups=self.group_aliases,
            dates=[self._with_span(date, earlier) for date in self.groups.dates],
            figures=self.metrics.figures,
            empty=self.metrics.empty,
            derived=self.derivations.derived,
            having=having,
            sort=() if grouping.order else sort,
            cut=cut,
            answered=answered,
            aliases=self.aliases,
            presenters=self.groups.presenters | presenters,
        )

    def _lower_groups(self) -> None:
        for index, group in enumerate(self.query.group_by):
            try:
                self.groups.add(group, f"groupBy[{index}]")
            except Refusal as refusal:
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
            except Refusal as refusal:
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
            except Refusal as refusal:
                self.lowering.note(refusal, f"sort[{index}]")

    def _grouping(self, sort: Sequence[Sort], cut: int | None, answered: Ceiling) -> tuple[Grouping, Ceiling]:
        """It fetches one group too many, so that too many are noticed."""
        lowering = self.lowering
        grouping = Grouping(self.where, self.unnest, tuple(self.groups.keys), tuple(self.metrics.measures))
        if not self.group_aliases:
            return grouping, answered
        columns = {alias: index for index, alias in enumerate(self.group_aliases)}
        columns |= {each.alias: each.column for each in self.metrics.figures if each.divisor is None}
        reason = self._needs_every_group([term.field for term in sort if term.field not in columns], cut)
        if reason is None and cut is not None:
            order = tuple(GroupOrder(columns[term.field], term.direction == "desc") for term in sort)
            return replace(grouping, order=order, limit=lowering.slot(cut)), answered
        fetched = answered if reason is None else residual_ceiling(reason, lowering)
        return replace(
            grouping, limit=None if fetched.most is None else lowering.slot(fetched.most + 1)
        ), fetched

    def _needs_every_group(self, sorted_in_core: Sequence[str], cut: int | None) -> str | None:
        if self.query.having is not None:
            return "having"
        if self.derivations.windowed:
            return "a window"
        if any(date.dense for date in self.groups.dates):
            return "a dense group"
        if cut is not None and sorted_in_core:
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
