"""Checks a query's `include`, and reads from its records which targets the gateway has to fetch."""

from collections.abc import Sequence
from functools import lru_cache, partial
from typing import Any

from wowquery.errors import WowError
from wowquery.model.commits import AggregateKey
from wowquery.model.identifiers import identifier
from wowquery.model.schema.shapes import Scalar
from wowquery.planning.context import PlanContext, RecordRules
from wowquery.planning.faults import PlanFault
from wowquery.planning.links import ResolvedReference
from wowquery.planning.operands import record_key
from wowquery.planning.partial_records import partial_decoder
from wowquery.planning.scope import visible_snapshots


class Include:
    """A reference whose targets come with each record of an answer."""

    def __init__(self, rules: RecordRules, reference: ResolvedReference, target: RecordRules) -> None:
        self.name = reference.declared.name
        self.many = reference.declared.many
        """Whether a record has a list of targets."""
        self.target = target
        self._key = reference.key
        self._is_text = isinstance(reference.key.shape, Scalar) and reference.key.shape.type == "text"
        self._decode = partial_decoder(rules, (rules.role_fields["tenant"], reference.key)).decode

    def keys(self, record: bytes) -> list[AggregateKey | None]:
        """Returns the tenant and id of each target that an unmasked record names, in order.

        Unless `many` there is just one. `None` stands for a null, or a value that no aggregate has as its id.
        """
        document = self._decode(record)
        tenant = self.target.fixed_tenant or document["tenantId"]
        if not self.many:
            for segment in self._key.segments:
                document = document.get(segment) if type(document) is dict else None
            return [None if (id := self._id(document)) is None else (tenant, id)]
        values = [document]
        for segment in self._key.segments:
            if segment is None:
                values = [element for each in values if type(each) is list for element in each]
            else:
                values = [each.get(segment) if type(each) is dict else None for each in values]
        return [None if (id := self._id(value)) is None else (tenant, id) for value in values]

    def _id(self, value: Any) -> str | None:
        try:
            if self._is_text and type(value) is str:
                return identifier(value, "id")
            assert isinstance(self._key.shape, Scalar)
            key = None if value is None else record_key(self._key.shape, value)
            return None if key is None else identifier(key, "id")
        except (ValueError, WowError):
            return None


_include = lru_cache(maxsize=1024)(Include)


def plan_includes(names: Sequence[str], context: PlanContext) -> tuple[Include, ...]:
    """Returns an `Include` for each distinct name. Faults are recorded in the context.

    Each target's policy is run, so that its `Forbidden` does not depend on which records match.
    """
    includes: dict[str, Include] = {}
    for index, name in enumerate(names):
        try:
            if name not in includes:
                includes[name] = checked_include(name, context)
        except PlanFault as fault:
            context.add_fault(fault, f"include[{index}]")
    context.per_call(partial(_run_policies, tuple(context.included.values())))
    return tuple(includes.values())


def _run_policies(targets: Sequence[RecordRules], _: object, context: PlanContext) -> None:
    bound = len(context.values)
    for target in targets:
        visible_snapshots(target, context)
    del context.values[bound:]


def checked_include(name: str, context: PlanContext) -> Include:
    """Returns the `Include` of one reference, or raises `PlanFault` if this reader may not have it."""
    reference, target = context.reference(context.rules, name)
    context.check_target_may_show(reference, "include it")
    context.count_reference()
    context.included[target.schema.model] = target
    return _include(context.rules, reference, target)
