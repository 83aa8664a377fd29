"""Erases aggregates from a generation, whatever writers are still on their way to it.

An erasure leaves a document of a higher version under every id that such a writer can still send. A
snapshot's id follows from its aggregate. An event record's is found by a search, or in `Progress.pending`,
where a writer must note it first, which it can only do under the epoch that it read.
"""

from collections.abc import Mapping, Sequence
from functools import partial

from msgspec.structs import replace

from wowquery.spi.store import StoredCommit
from wowquery_elasticsearch.alias import Alias
from wowquery_elasticsearch.writing.documents import aggregate_of
from wowquery_elasticsearch.writing.progress import Found, Progress
from wowquery_elasticsearch.writing.rows import Rows


async def erase(alias: Alias, tombstones: Sequence[StoredCommit], largest: int) -> None:
    """`erased` moves last, so the next call finishes one that was cut short."""
    last = tombstones[-1].position
    while begun := await alias.change(lambda it: _begun(it.value, last)):
        applied = begun.value.checkpoint.erased_up_to
        due = {aggregate_of(it.key): it.position for it in tombstones if it.position > applied}
        rows = Rows(alias.server, begun.index, largest)
        if await alias.written(begun.index, rows.erase(due, begun.value.pending)) and await alias.change(
            partial(_finished, begun, due, last)
        ):
            return


def _begun(progress: Progress, last: int) -> Progress | None:
    return progress.with_epoch_raised() if progress.checkpoint.erased_up_to < last else None


def _finished(
    begun: Found[Progress], due: Mapping[str, int], last: int, now: Found[Progress]
) -> Progress | None:
    """The epoch is raised again, since the rows have changed, and a writer must not put `erased` back."""
    if now.index != begun.index or now.value.checkpoint.erased_up_to >= last:
        return None
    emptied = {at: aggregate for at, aggregate in begun.value.pending.items() if at < due.get(aggregate, 0)}
    return now.value.moved(replace(now.value.checkpoint, erased=last), emptied).with_epoch_raised()
