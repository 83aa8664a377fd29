"""Who is asking."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from types import MappingProxyType
from typing import Any

from msgspec import UNSET, UnsetType

from wowquery.errors import MalformedRequest
from wowquery.model.identifiers import Identifier, identifier

_NO_ATTRIBUTES: Mapping[str, Any] = MappingProxyType({})


@dataclass(frozen=True, slots=True, init=False)
class Caller:
    """The scope of a reader. What was left out reads as `None`, but cannot be given as `None`."""

    tenant: str | None
    owner: str | None
    space: str | None
    subject: str | None
    attributes: Mapping[str, Any] = field(repr=False, hash=False)
    """For a model's `policy`. They often hold a token's claims, so `repr` leaves them out."""
    unowned: bool
    """It sees the records that have no owner, and those of its `owner` if it has one."""
    cross_scope: bool
    reveal: bool

    def __init__(
        self,
        *,
        tenant: Identifier | UnsetType = UNSET,
        owner: Identifier | UnsetType = UNSET,
        space: Identifier | UnsetType = UNSET,
        subject: Identifier | UnsetType = UNSET,
        attributes: Mapping[str, Any] = _NO_ATTRIBUTES,
        unowned: bool = False,
        cross_scope: bool = False,
        reveal: bool = False,
    ) -> None:
        assign = object.__setattr__
        for name, value in (("tenant", tenant), ("owner", owner), ("space", space), ("subject", subject)):
            assign(self, name, None if value is UNSET else identifier(value, name, MalformedRequest))
        for name, switch in (("unowned", unowned), ("cross_scope", cross_scope), ("reveal", reveal)):
            # A claim that reads "false" must not grant anything by being truthy.
            if type(switch) is not bool:
                raise _mistyped(name, switch, "True or False")
            assign(self, name, switch)
        if attributes is not _NO_ATTRIBUTES and not isinstance(attributes, Mapping):
            raise _mistyped("attributes", attributes, "a mapping")
        assign(self, "attributes", dict(attributes) if attributes else {})


def _mistyped(name: str, value: object, wanted: str) -> MalformedRequest:
    return MalformedRequest.at(name, "invalid-value", f"is of type {type(value).__name__}: give {wanted}")
