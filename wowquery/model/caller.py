"""`Caller`, the identity and rights of whoever a query is run for."""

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
    """Who is asking. `plane.api.of(caller)` gives a reader that sees only what this caller may.

    - `tenant`: the tenant whose records it sees. Without one, that is the default tenant `(0)`.
    - `owner`: it sees only this owner's records, in the models that have owners.
    - `space`: it sees only the records of this space.
    - `subject`: its name in the audit log.
    - `attributes`: anything that a model's `policy` needs, such as a token's claims.
    - `unowned`: it sees the records that have no owner, and those of its `owner` if it has one.
    - `cross_scope`: it may pass a `Scope` to read in another one.
    - `reveal`: it gets sensitive values of the `display` level unmasked.

    What was left out reads as `None`. Giving `None` raises `MalformedRequest`, so that a missing value cannot
    widen the scope.
    """

    tenant: str | Any
    """`None` if it was left out. It is typed so that `tenant=caller.tenant` passes, and `tenant=None` not."""
    owner: str | None
    space: str | None
    subject: str | None
    attributes: Mapping[str, Any] = field(repr=False, hash=False)
    """They often hold a token's claims, so `repr` leaves them out."""
    unowned: bool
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
                raise _wrong_type(name, switch, "True or False")
            assign(self, name, switch)
        if attributes is not _NO_ATTRIBUTES and not isinstance(attributes, Mapping):
            raise _wrong_type("attributes", attributes, "a mapping")
        assign(self, "attributes", dict(attributes) if attributes else {})


def _wrong_type(name: str, value: object, wanted: str) -> MalformedRequest:
    return MalformedRequest.at(name, "invalid-value", f"is of type {type(value).__name__}: give {wanted}")
