"""Keeps unique values unique: checks the claims that new commits make against those of other aggregates.

The checks here give each commit its own outcome. What holds across processes is the store's, which refuses
a write that takes a claim of another aggregate.
"""

from collections import defaultdict
from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

from wowquery.errors import NotUnique
from wowquery.log.pending import commit_note
from wowquery.model.aggregate import AggregateType
from wowquery.model.commits import AggregateKey
from wowquery.model.unique import Claims
from wowquery.projections.log_reading import BATCH_SIZE
from wowquery.projections.replay import FoldedAggregate, claims_of
from wowquery.stores.roles import View

ReadClaimants: TypeAlias = Callable[[Collection[str]], Awaitable[Mapping[str, Sequence[AggregateKey]]]]
"""Asks the store who holds some claims, as `View.claimants` does."""


class BatchClaims:
    """The claims of one batch's aggregates. `aggregates` is the batch's own dict, which its folds change.

    What other aggregates hold is looked up once the batch is filled, as only then are its claims known. If
    that finds any, the batch is filled again.
    """

    def __init__(
        self,
        model: AggregateType[Any],
        keys: Collection[AggregateKey],
        aggregates: Mapping[AggregateKey, FoldedAggregate],
    ) -> None:
        self.held_by_others: dict[str, bool] = {}
        """For each claim that was looked up: whether an aggregate outside the batch holds it."""
        self._model = model
        self._keys = keys
        self._aggregates = aggregates
        self._stored = {key: self.current(key) for key in aggregates}
        self._claimants = defaultdict[str, set[AggregateKey]](set)
        """The batch's aggregates that have made each claim. They may have given it up since."""
        self._unknown: set[str] = set()
        self._note(self._stored)

    def take(self, before: Mapping[AggregateKey, FoldedAggregate | None]) -> set[str]:
        """Check what these aggregates have claimed since `before`, and return the tenants of those claims.

        They are checked together, so they may swap values. Raises `NotUnique`.
        """
        current, tenants = {key: self.current(key) for key in before}, set()
        self._note(current)
        for key, claims in current.items():
            for claim in claims.keys() - claims_of(self._model, key, before[key]).keys():
                others = self._claimants[claim] - {key}
                if self.held_by_others.get(claim) or any(claim in self.current(it) for it in others):
                    error = claims[claim].error(self._model.name)
                    if len(before) > 1:
                        error.add_note(commit_note(self._model.name, key[1]))
                    raise error
                if claim not in self.held_by_others:
                    self._unknown.add(claim)
                tenants.add(key[0])
        return tenants

    async def look_up(self, claimants: ReadClaimants) -> bool:
        """Ask the store who holds the new claims. True says that one is held outside the batch."""
        found = await claimants(self._unknown) if self._unknown else {}
        held = {it: any(key not in self._keys for key in found.get(it, ())) for it in self._unknown}
        self.held_by_others |= held
        return any(held.values())

    def changes(self, changed: Collection[AggregateKey]) -> tuple[dict[AggregateKey, Claims], set[str]]:
        """The claims of those of the changed aggregates for which they differ, and the claims newly taken."""
        differing, taken = {}, set[str]()
        for key in changed:
            if (claims := self.current(key)) != (stored := self._stored.get(key, {})):
                differing[key] = claims
                taken |= claims.keys() - stored.keys()
        return differing, taken

    def current(self, key: AggregateKey) -> Claims:
        """An aggregate's claims after the batch's commits so far."""
        return claims_of(self._model, key, self._aggregates.get(key))

    def _note(self, claims: Mapping[AggregateKey, Claims]) -> None:
        for key, own in claims.items():
            for claim in own:
                self._claimants[claim].add(key)


class ClaimChange(NamedTuple):
    """An aggregate's claims before and after one commit."""

    key: AggregateKey
    before: Claims
    after: Claims


async def clashes_in_order(
    model: str, changes: Mapping[int, ClaimChange], claimants: ReadClaimants
) -> dict[int, NotUnique]:
    """The errors of those changes that would be refused if all were stored in the order of their numbers."""
    taken = list({claim for it in changes.values() for claim in it.after.keys() - it.before.keys()})
    holders, held, refused = defaultdict[str, set[AggregateKey]](set), dict[AggregateKey, Claims](), {}
    for start in range(0, len(taken), BATCH_SIZE):
        for claim, keys in (await claimants(taken[start : start + BATCH_SIZE])).items():
            holders[claim].update(keys)
    for number, (key, before, after) in sorted(changes.items()):
        before = held.setdefault(key, before)
        if clashing := [claim for claim in after if claim not in before and holders[claim] - {key}]:
            refused[number] = after[clashing[0]].error(model)
            continue
        for claim in before:
            holders[claim].discard(key)
        for claim in after:
            holders[claim].add(key)
        held[key] = after
    return refused


async def newly_taken(model: str, view: View, key: AggregateKey, claims: Claims) -> list[str]:
    """Those of an aggregate's claims that it does not hold yet. Raises `NotUnique` if another holds one."""
    holders = await view.claimants(claims.keys()) if claims else {}
    taken = [claim for claim in claims if key not in holders.get(claim, ())]
    for claim in taken:
        if holders.get(claim):
            raise claims[claim].error(model)
    return taken
