"""Plans each shape of query once. A repeat only takes the steps that depend on the call.

Those steps check and bind the operands, apply the reader's scope and call the policy. They are the planner's
own, as it recorded them, so there is no second planner. A step's outcome may change the plan: `> 2.5` on an
integer becomes `>= 3`, and a policy may give another filter. So each shape has a tree, with a branch for each
outcome that has been met and a plan at each end. Any other outcome, and any fault, goes to the planner.
"""

from collections.abc import Hashable, Sequence
from datetime import datetime

from msgspec import Struct
from msgspec.structs import astuple

from wowquery.ir.conditions import Condition
from wowquery.language.queries import Query, RecordQuery
from wowquery.model.commits import AggregateKey
from wowquery.planning.access import Access
from wowquery.planning.context import PlanContext, RecordRules
from wowquery.planning.faults import PlanFault
from wowquery.planning.planner import ChunkQuery, Plan, plan
from wowquery.planning.recording import PerCall, Recording
from wowquery.planning.shape_keys import NotCached, split_query

MAX_BYTES = 16_000_000
"""About how much a plane's cache holds. A cache that is full starts again."""
_BYTES_PER_PART = 200
"""For each part of a shape, each value, and each segment of a projection's paths."""


class _Step(Struct):
    """A branching point in a shape's tree."""

    constants: Sequence[object]
    """The values that the planner bound before this step, which are the same on each call."""
    run: PerCall
    operand: int
    rules: RecordRules
    branches: dict[Hashable, "_Step | _End"]
    """What follows, by the step's outcome and the number of values that were bound by then."""


class _End(Struct):
    """A plan, and what planning left in its context."""

    constants: Sequence[object]
    plan: Plan
    own_filter: Condition
    joined: dict[str, RecordRules]
    included: dict[str, RecordRules]


class _Shape(Struct):
    """The tree of one shape."""

    first: _Step
    others: dict[str, RecordRules]
    """The rules of the other models that it was planned with, which may be replaced."""


class PlanCache:
    """A plane's plans, by the records, the shape of the query, and all of the access but its scope."""

    def __init__(self) -> None:
        self._shapes: dict[Hashable, _Shape] = {}
        self._bytes = 0

    def plan(
        self,
        query: Query | ChunkQuery,
        rules: RecordRules,
        access: Access,
        now: datetime,
        visible_keys: Sequence[AggregateKey] | None = None,
    ) -> tuple[Plan, PlanContext]:
        """Does what `planner.plan` does, in a new context. The plan is shared: never change it."""
        context = PlanContext(rules, access, now, visible_keys)
        if isinstance(query, ChunkQuery):
            return plan(query, context), context
        try:
            parts, operands = split_query(query)
            key = rules, access.caller is None, astuple(access)[2:], *parts
            shape = self._shapes.get(key)
        except (NotCached, TypeError, ValueError, RecursionError):
            # Nodes that were built by hand may hold anything. The planner says what is wrong with them.
            return plan(query, context), context
        if shape is not None:
            if shape.others and any(context.reachable(name) is not it for name, it in shape.others.items()):
                del self._shapes[key]
            elif (planned := _repeat(shape.first, operands, context)) is not None:
                context.rules = rules
                return planned, context
            context = PlanContext(rules, access, now, visible_keys)
        recording = context.recording = Recording(operands)
        planned = plan(query, context)
        context.recording = None
        if recording.is_repeatable and self._make_room(_size_of(query, parts, context)):
            self._keep(key, recording, planned, context)
        return planned, context

    def _make_room(self, size: int) -> bool:
        """Counts a plan of this size in, unless it is too large to keep."""
        if size > MAX_BYTES // 100:
            return False
        if self._bytes + size > MAX_BYTES:
            self._shapes.clear()
            self._bytes = 0
        self._bytes += size
        return True

    def _keep(self, key: Hashable, recording: Recording, planned: Plan, context: PlanContext) -> None:
        """Adds the branch that a recording took to its shape's tree."""
        shape = self._shapes.get(key)
        root: dict[Hashable, _Step | _End] = {} if shape is None else {None: shape.first}
        branches, values, bound = root, context.values, 0
        branch: Hashable = None
        for step in recording.steps:
            added = _Step(values[bound : step.first_slot], step.run, step.operand, step.rules, {})
            node = branches.setdefault(branch, added)
            assert isinstance(node, _Step)
            branches, branch, bound = node.branches, (step.outcome, step.end_slot), step.end_slot
        branches[branch] = _End(values[bound:], planned, context.own_filter, context.joined, context.included)
        first = root[None]
        assert isinstance(first, _Step)
        self._shapes[key] = _Shape(first, context.joined | context.included)


def _size_of(query: Query, shape: Sequence[object], context: PlanContext) -> int:
    """Returns about how many bytes a planned query takes in the cache."""
    size = len(repr(shape)) + _BYTES_PER_PART * (len(shape) + len(context.values))
    if isinstance(query, RecordQuery) and query.projection is not None:
        paths = *query.projection.include, *query.projection.exclude
        size += _BYTES_PER_PART * sum([path.count(".") + 1 for path in paths])
    return size


def _repeat(node: _Step | _End | None, operands: Sequence[object], context: PlanContext) -> Plan | None:
    """Takes a shape's steps with these operands. Returns the plan that they lead to, if there is one."""
    values = context.values
    try:
        while type(node) is _Step:
            values += node.constants
            context.rules = node.rules
            node = node.branches.get((node.run(operands[node.operand], context), len(values)))
    except PlanFault:
        return None
    if type(node) is not _End or context.violations:
        return None
    values += node.constants
    context.own_filter, context.joined, context.included = node.own_filter, node.joined, node.included
    return node.plan
