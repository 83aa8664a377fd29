"""Copies what a store keeps beside its commits, and reads each piece back from the target to check it.

That is the descriptions, the receipts of erased requests, the positions of followed sources, and the
subscriptions. Each is written only where the target differs.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from wowquery.copying.commits import write_exactly
from wowquery.copying.log_pair import LogPair
from wowquery.copying.marker import CopyFailed
from wowquery.copying.reading import BATCH_SIZE
from wowquery.model.versions.description import ModelDescription
from wowquery.projections.generations import drop_generation
from wowquery.stores.roles import Write
from wowquery.stores.store import Store
from wowquery.subscriptions.parking import Parked, ParkedList, ParkingChanges
from wowquery.subscriptions.state import SUBSCRIPTIONS, SubscriptionState, generation_of, store_state
from wowquery.subscriptions.stored import StoredSubscription

_ATTEMPTS = 10
"""How often a value is written to a target in which a running application keeps changing it."""


class SubscriptionContent(NamedTuple):
    """All that a store has of one subscription."""

    state: SubscriptionState
    parked: Mapping[str, Parked]


async def copy_description(target: Store, name: str, original: bytes, *, has_log: bool) -> None:
    """Give the target the source's description of a name. It goes on listing the projections built there."""
    for _ in range(_ATTEMPTS):
        wanted, found = original, await target.logs.description(name)
        if has_log and found not in (None, original):
            wanted = _with_projections(original, ModelDescription.decode(found).projections)
        if found == wanted:
            return
        await target.logs.replace_description(name, found, wanted)
    raise _not_kept_error(f"the description of {name}")


async def copy_erased_requests(target: Store, pair: LogPair, position: int) -> None:
    """Store the receipts that the target lacks. `position` is its log's head."""
    after = ""
    while receipts := dict(await pair.source.all_erased_requests(after, BATCH_SIZE)):
        if await pair.target.erased_requests(receipts.keys()) != receipts:
            write = Write(pair.target, position, erased_requests=receipts, exact=True)
            await write_exactly(target, {pair.name: write})
            if await pair.target.erased_requests(receipts.keys()) != receipts:
                raise _not_kept_error(f"the erased requests of {pair.name}")
        after = next(reversed(receipts))


async def copy_source_position(target: Store, pair: LogPair, position: int, source: bytes | None) -> None:
    """Store how far a followed log has been imported, if it is one. `position` is the target's head."""
    if source is not None and (found := (await pair.target.head()).source) != source:
        await write_exactly(
            target, {pair.name: Write(pair.target, position, source=(found, source), exact=True)}
        )
        if (await pair.target.head()).source != source:
            raise _not_kept_error(f"the position of the source of {pair.name}")


async def read_subscriptions(store: Store) -> dict[str, SubscriptionContent]:
    """Every subscription of a store by name, each with the parked aggregates that go with its checkpoint."""
    found = {}
    for subscription, info in await StoredSubscription.all_in(store, {}):
        checkpoint, entries = info.checkpoint, {}
        if checkpoint.set_aside:
            parked = ParkedList(view := await subscription.view())
            await parked.read(checkpoint)
            while (again := await view.checkpoint()).set_aside != checkpoint.set_aside:
                await parked.read(checkpoint := again)
            entries = parked.entries
        found[subscription.name] = SubscriptionContent(SubscriptionState.of(checkpoint), entries)
    return found


async def write_subscriptions(target: Store, wanted: Mapping[str, SubscriptionContent]) -> None:
    """Make these the target's subscriptions. One that was removed from the source is removed here too."""
    for subscription, info in await StoredSubscription.all_in(target, {}):
        if subscription.name not in wanted:
            await drop_generation(target, SUBSCRIPTIONS, info.id)
    for name, content in wanted.items():
        await _write_subscription(target, name, content)


async def _write_subscription(target: Store, name: str, wanted: SubscriptionContent) -> None:
    parked = ParkedList(view := await target.views.view(generation_of(name)))
    for _ in range(_ATTEMPTS):
        await parked.read(before := await view.checkpoint())
        if (SubscriptionState.of(before), parked.entries) == wanted:
            return
        changes: ParkingChanges = dict.fromkeys(parked.entries.keys() - wanted.parked.keys())
        changes |= {key: it for key, it in wanted.parked.items() if parked.entries.get(key) != it}
        await store_state(view, before, wanted.state, parked.records_for(changes))
    raise _not_kept_error(f"the checkpoint of subscription {name}")


def _with_projections(stored: bytes, names: Sequence[str]) -> bytes:
    description = ModelDescription.decode(stored)
    listed = tuple(dict.fromkeys([*description.projections, *names]))
    return stored if listed == description.projections else replace(description, projections=listed).encoded()


def _not_kept_error(what: str) -> CopyFailed:
    return CopyFailed(f"the target does not keep {what} as it was written: stop whatever else writes to it")
