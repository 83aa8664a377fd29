"""The models for tests of references: deals, which name parties in every way that a `Ref` can."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Annotated, Any, Final, Literal, NamedTuple, TypeAlias
from uuid import UUID

from wowquery import DELETED, AggregateType, Caller, Commit, F, Forbidden, QueryPlane, Ref, Sensitive
from wowquery.language.filters import Filter
from wowquery.testing.kit.harness import NOW
from wowquery.testing.kit.specimens import Removed, Specimen

OWNER: Final = "me"
"""The owner of the rows that a test's caller sees."""

PartyId: TypeAlias = Annotated[str, Ref("kit.party")]


@dataclass(frozen=True, kw_only=True)
class Party(Specimen):
    """A state that is referred to, also by its own kind."""

    parent_id: PartyId | None = None
    secret: Annotated[str, Sensitive()] = ""


@dataclass(frozen=True)
class Share:
    """An element of a list that holds a reference."""

    holder_id: PartyId | None


@dataclass(frozen=True, kw_only=True)
class Deal(Specimen):
    """A state that refers to parties: by text, a number and a UUID, in lists, and by a sensitive field."""

    party_id: PartyId | None = None
    agent_id: Annotated[int | None, Ref("kit.party")] = None
    bank_id: Annotated[UUID | None, Ref("kit.party")] = None
    witness_ids: list[PartyId] | None = None
    shares: list[Share] = field(default_factory=list)
    informer_id: Annotated[PartyId, Sensitive()] = ""


@dataclass(frozen=True)
class PartyBecame:
    """An event that sets a party's whole state."""

    state: Party


@dataclass(frozen=True)
class DealBecame:
    """An event that sets a deal's whole state."""

    state: Deal


def _evolve(state: Any, event: PartyBecame | DealBecame | Removed) -> Any:
    return DELETED if isinstance(event, Removed) else event.state


def _not_private(caller: Caller) -> Filter:
    return F.state.status != "PRIVATE"


def _party_policy(caller: Caller) -> Filter:
    if caller.attributes.get("barred"):
        raise Forbidden("this caller may read no party")
    return _not_private(caller)


parties = AggregateType(
    "kit.party", state=Party, events=[PartyBecame, Removed], evolve=_evolve, policy=_party_policy
)
deals = AggregateType(
    "kit.deal", state=Deal, events=[DealBecame, Removed], evolve=_evolve, policy=_not_private
)

Hiding: TypeAlias = Literal["deletion", "owner", "policy", "tenant"]


class LinkedRow(NamedTuple):
    """A party or a deal to store, and what hides it from `OWNER` in the test's tenant, if anything does."""

    id: str
    state: Party | Deal
    hidden_by: Hiding | None = None

    @property
    def model(self) -> AggregateType[Any]:
        return parties if isinstance(self.state, Party) else deals

    def commit(self, tenant: str) -> Commit:
        state = replace(self.state, status="PRIVATE") if self.hidden_by == "policy" else self.state
        became = PartyBecame(state) if isinstance(state, Party) else DealBecame(state)
        return Commit(
            self.id,
            [became, Removed()] if self.hidden_by == "deletion" else [became],
            tenant=f"{tenant}x" if self.hidden_by == "tenant" else tenant,
            owner="you" if self.hidden_by == "owner" else OWNER,
            time=NOW,
        )


async def append_rows(plane: QueryPlane, tenant: str, rows: Sequence[LinkedRow]) -> None:
    """Store parties and deals in a tenant."""
    for model in (parties, deals):
        await plane.append_all(model, [row.commit(tenant) for row in rows if row.model is model])


def can_join(plane: QueryPlane, model: AggregateType[Any] = deals) -> bool:
    """Whether the store that serves a model's snapshots says that it joins references."""
    return plane.gateway.target(model, "snapshot").rules.capabilities.joins_references
