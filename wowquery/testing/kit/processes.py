"""Opens a log as one process would, and makes writes for it, for the tests that call `Logs` directly."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from dataclasses import replace as copy_with
from typing import Any

import pytest
from msgspec.structs import replace

from wowquery.spi.store import Changes, Inline, Log, Logs, Store, StoredCommit, View, Write, Written
from wowquery.testing.kit.harness import Harness
from wowquery.testing.kit.stored import LIVE, LIVE_EVENTS, TENANT, changes


@dataclass
class Process:
    """One process's handles on the store under test: a model's log, and its two generations."""

    store: Store
    logs: Logs
    log: Log
    snapshots: View
    events: View

    def write(self, *commits: StoredCommit, seen: int | None = None, **more: Any) -> Write:
        """A `Write` of commits that have the positions which they are expected to get."""
        start = commits[0].position - 1
        numbered = [replace(each, position=each.position - start) for each in commits]
        inline = [Inline(view, changes(view, numbered)) for view in (self.snapshots, self.events)]
        digest = f"m{commits[-1].position}"
        return Write(self.log, start if seen is None else seen, numbered, digest, inline, **more)

    async def send(self, write: Write, holder: str = "writer") -> Written | None:
        """Store one write. `None` says that it was refused."""
        written = await self.logs.write([write], holder)
        return written[0] if written else None

    async def append(self, *commits: StoredCommit, **more: Any) -> Written | None:
        """Make a write of the commits, and send it."""
        return await self.send(self.write(*commits, **more))


async def open_process(
    harness: Harness, model: str = LIVE.model, store: Store | None = None, *, has_claims: bool = False
) -> Process:
    """Open a model's log and generations, in a new store unless one is given. A copy skips the test."""
    if harness.log_url is not None:
        pytest.skip("the store holds only copies")
    store = store or await harness.store()
    log, snapshots = (
        await store.logs.log(model),
        copy_with(LIVE, model=model, beside_log=True, has_claims=has_claims),
    )
    events = copy_with(LIVE_EVENTS, model=model, snapshots=snapshots, beside_log=True)
    views = [await store.views.view(each) for each in (snapshots, events)]
    for view in views:
        await view.create_indexes()
    return Process(store, store.logs, log, *views)


async def two_processes(harness: Harness, *, has_claims: bool = False) -> tuple[Process, Process]:
    """Two processes on one new, empty log."""
    harness.isolate()
    return await open_process(harness, has_claims=has_claims), await open_process(
        harness, has_claims=has_claims
    )


def plain(commits: Sequence[StoredCommit]) -> list[StoredCommit]:
    """The commits without their sequence numbers, which differ between stores."""
    return [replace(each, sequence=0) for each in commits]


def exact(process: Process, seen: int, *commits: StoredCommit) -> Write:
    """A write that puts commits at the positions which they have."""
    numbered = [replace(each, position=each.position - seen) for each in commits]
    inline = [Inline(view, changes(view, numbered)) for view in (process.snapshots, process.events)]
    return Write(process.log, seen, numbered, f"m{commits[-1].position}", inline, exact=True)


def claiming(write: Write, takes: Collection[str] = (), **claims: Collection[str]) -> Write:
    """The write, with the claims of the aggregates that the keywords name."""
    snapshots, events = write.inline
    snapshots.changes.claims = {(TENANT, id): digests for id, digests in claims.items()}
    write.inline = [snapshots._replace(takes=takes), events]
    return write


async def follow(view: View, position: int, **claims: Collection[str]) -> bool:
    """Move a view to a position as a follower would, with the claims of the aggregates that are named."""
    before = await view.checkpoint()
    claimed = Changes(claims={(TENANT, id): digests for id, digests in claims.items()})
    return await view.advance(before, replace(before, position=position), claimed)


async def holders(view: View, digests: Collection[str] = "uvwxyz") -> Mapping[str, str]:
    """The ids that hold each digest, joined."""
    found = await view.claimants(list(digests))
    return {digest: "".join(id for _, id in keys) for digest, keys in found.items()}
