"""What the planning of one call has gathered so far: its values and its faults."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any, Literal, TypeAlias

from wowquery.errors import InvalidQuery, Violation
from wowquery.ir.conditions import ALWAYS, Condition, Slot
from wowquery.ir.statements import Feature
from wowquery.language.nodes import MAX_DEPTH
from wowquery.model.commits import AggregateKey
from wowquery.planning.access import Access
from wowquery.planning.paths import resolve
from wowquery.planning.places import Place
from wowquery.planning.refusal import Refusal
from wowquery.planning.rules import Rules
from wowquery.planning.times import RelativeTime

Use: TypeAlias = Literal["compare", "aggregate"]
"""Filters and sorts compare. Groups and metrics aggregate."""

MAX_VIOLATIONS = 20
"""Looking for the nearest path takes a while, so a query with more faults is not read to its end."""


class Lowering:
    """Methods raise `Refusal` for one fault, `note` keeps it, and `finish` raises all that were kept."""

    def __init__(
        self, rules: Rules, access: Access, now: datetime, visible: Sequence[AggregateKey] | None = None
    ) -> None:
        self.rules = rules
        self.access = access
        self.budget = access.budget
        self.now = now
        self.relative_times: list[RelativeTime] = []
        """The filters whose bounds came from `now`."""
        self.values: list[Any] = []
        self.violations: list[Violation] = []
        self.nodes = 0
        """In the filter or expression that is being lowered."""
        self.privileged = False
        """It lowers a policy, which may use any field."""
        self.asked: Condition = ALWAYS
        """The query's own filter, without the scope."""
        self.narrowed = False
        """Whether the filter or the scope has any condition."""
        self.unchecked: Sequence[str] = ()
        """Ids whose events a store that cannot join was asked for. The plan matches nothing: make it again
        with those of them that are `visible`."""
        self.visible = visible

    @property
    def hides_bodies(self) -> bool:
        return self.rules.guards_bodies and not self.access.gets_guarded_bodies

    def slot(self, value: object) -> Slot:
        self.values.append(value)
        return len(self.values) - 1

    def place(self, level: Place, path: str, use: Use = "compare", member: str = "field") -> Place:
        """The place of a path, if this reader may put it to that use."""
        try:
            place = resolve(level, path)
            if place.sensitivity or place.in_event_body:
                self.guard(place, use)
        except Refusal as refusal:
            refusal.member = member
            raise
        return place

    def guard(self, place: Place, use: Use) -> None:
        if self.privileged:
            return
        code = "protected-comparison" if use == "compare" else "protected-aggregation"
        if place.in_event_body and self.hides_bodies:
            if self.access.without_bodies:
                model = self.rules.schema.model
                raise Refusal(
                    code, f"the event bodies of {model} may hold secrets: give --bodies to query them"
                )
            raise Refusal(
                code,
                f"only trusted readers may query the event bodies of {self.rules.schema.model}, "
                "unless the model says expose_events=True",
            )
        if place.sensitivity and use == "aggregate":
            raise Refusal(code, f"{place.path} is sensitive, so it is never grouped or measured")
        if place.sensitivity == "confidential":
            raise Refusal(code, f"{place.path} is confidential, so no filter or sort may use it")
        if place.sensitivity and not self.rules.display_comparable:
            raise Refusal(
                code,
                f"{place.path} is sensitive: filters and sorts may use it only with "
                "wow.query.sensitivity.display-comparable on",
            )

    def count_node(self, at: str, depth: int) -> None:
        """Past a limit it raises at once, so that a huge filter is refused as quickly as a small one."""
        self.nodes += 1
        if depth > MAX_DEPTH:
            self.refuse(at, "filter-too-large", f"it is nested more than {MAX_DEPTH} deep: flatten it")
            self.finish()
        if self.nodes > self.budget.max_filter_nodes > 0:
            self.refuse(
                at,
                "filter-too-large",
                f"the filter has more than {self.budget.max_filter_nodes} nodes: write `in` for many "
                f"values of one field, or raise {self.access.setting('max-filter-nodes')}",
            )
            self.finish()

    def count_values(self, count: int, member: str = "values") -> None:
        if count > self.budget.max_filter_values > 0:
            raise Refusal(
                "filter-too-large",
                f"{count} values are above {self.budget.max_filter_values}: split the query, "
                f"or raise {self.access.setting('max-filter-values')}",
                member,
            )

    def expensive(self, what: str, code: str = "expensive-operator-disabled") -> None:
        if not self.budget.allow_expensive_operators:
            raise Refusal(
                code,
                f"{what} cannot use an index: leave it out, "
                f"or turn on {self.access.setting('allow-expensive-operators')}",
            )

    def need(self, feature: Feature) -> None:
        if reason := self.rules.capabilities.lacks.get(feature):
            raise Refusal(
                "unsupported-capability", f"the store of {self.rules.schema.model} lacks {feature}: {reason}"
            )

    def refuse(self, at: str, code: str, message: str) -> None:
        self.violations.append(Violation(at, code, message))
        if len(self.violations) == MAX_VIOLATIONS:
            self.finish()

    def note(self, refusal: Refusal, at: str) -> None:
        self.refuse(f"{at}.{refusal.member}" if refusal.member else at, refusal.code, refusal.message)

    def finish(self) -> None:
        if self.violations:
            raise InvalidQuery(violations=self.violations)
