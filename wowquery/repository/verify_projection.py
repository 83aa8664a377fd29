"""Compares a projection's stored rows with a fold of its sources' logs, as `verify` does for aggregates."""

from collections.abc import Callable, Collection, Sequence
from typing import Any

from wowquery.model.commits import AggregateKey
from wowquery.model.projection import Projection
from wowquery.projections.generations import generations_of
from wowquery.projections.merged_log import lacks_erasures, positions_of
from wowquery.projections.multi_stream.refold import Refold
from wowquery.projections.multi_stream.rows import stored_rows
from wowquery.projections.multi_stream.sources import ProjectionSource
from wowquery.repository.verify import Difference, is_same_record
from wowquery.stores.roles import View
from wowquery.stores.store import Store

_SAMPLE_SIZE = 32


async def differing_rows(
    model: Projection[Any], store: Store, views: Sequence[View], on_progress: Callable[[int, int], None]
) -> list[Difference]:
    """The rows in any of these views that a fold gives otherwise, and what cannot be folded.

    It holds all the rows in memory. One that an append feeds meanwhile is not compared, and an erasure has
    it begin again. `store` is that of the sources' logs.
    """
    found = set[AggregateKey]()
    for view in views or (None,):
        while (differing := await _compare(await _refold(model, store, None), view, on_progress)) is None:
            pass
        found |= differing
    return [Difference(*key) for key in sorted(found)]


async def sampled_rows(model: Projection[Any], store: Store) -> list[Difference]:
    """The differences in a sample of the rows in the logs' store, if this code has built any."""
    generation, _ = generations_of(model, beside_log=True)
    if all(each.id != generation.id for each in await store.views.generations(model.name)):
        return []
    view = await store.views.view(generation)
    checkpoint = await view.checkpoint()
    records: dict[AggregateKey, bytes] = await anext(stored_rows(view, page_size=_SAMPLE_SIZE), {})
    await (fold := await _refold(model, store, records.keys())).up_to(view, checkpoint, may_scan=False)
    if (
        lacks_erasures(checkpoint, await fold.log.heads())
        or (await view.checkpoint()).epoch != checkpoint.epoch
    ):
        return []
    stored = model.snapshots.stored
    # A row that was fed after the checkpoint was read has a later version.
    comparable = [key for key, row in fold.rows.items() if row.version == stored(records[key]).version]
    return [Difference(*key) for key in comparable if not is_same_record(records[key], fold.record(key))]


async def _refold(model: Projection[Any], store: Store, wanted: Collection[AggregateKey] | None) -> Refold:
    """A fold that replays the source aggregates from their commits, and takes none of their snapshots."""
    sources = {
        each.stored_name: ProjectionSource(each, await store.logs.log(each.stored_name), None)
        for each in model.sources
        if await store.logs.has_log(each.stored_name)
    }
    return Refold(model, store.logs, sources, wanted)


async def _compare(
    fold: Refold, view: View | None, on_progress: Callable[[int, int], None]
) -> set[AggregateKey] | None:
    """The keys of one view's rows that differ, or `None` if an erasure came between."""
    heads = await fold.log.heads()
    ends = {name: head.position for name, head in heads.items()}
    await fold.scan(ends if view is None else positions_of(await view.checkpoint()), on_progress)
    differing = {(entry.tenant, entry.id) for entry, _ in fold.failures.new.values()}
    if view is not None:
        missing = set(fold.rows)
        async for records in stored_rows(view):
            missing -= records.keys()
            differing |= {key for key, it in records.items() if not is_same_record(it, fold.record(key))}
        differing |= missing
    now = await fold.log.heads()
    if any(now[name].erased != head.erased for name, head in heads.items()):
        return None
    return differing - await fold.scan({name: head.position for name, head in now.items()})
