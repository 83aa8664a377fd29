"""The commits that share one transaction."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

from msgspec.structs import replace

from wowquery.errors import InvalidCommit, RequestConflict, VersionConflict
from wowquery.feed.backlog import BATCH, backlog
from wowquery.feed.drafts import Draft
from wowquery.feed.folding import Folding
from wowquery.feed.held import Held
from wowquery.feed.tenancy import Tenancy
from wowquery.feed.tombstones import fates, lasting_tombstone
from wowquery.model.aggregate import AggregateType
from wowquery.model.commits import AggregateKey, Receipt, StoredCommit
from wowquery.model.events import EncodedEvents
from wowquery.model.identifiers import DEFAULT_TENANT
from wowquery.stores.roles import Transaction
from wowquery.stores.values import Changes, Checkpoint, Head


def unchanged(checkpoint: Checkpoint) -> Changes:
    return Changes((), (), (), checkpoint.position, checkpoint.mark)


class Batch:
    """Takes commits one by one, under the model's lock. One that is refused leaves no trace in it."""

    def __init__(
        self, model: AggregateType[Any], transaction: Transaction, held: Held, tenancy: Tenancy, now: int
    ) -> None:
        self._tenancy = tenancy
        self._has_named_tenant = False
        self._model = model
        self._transaction = transaction
        self._now = now
        self.commits: list[StoredCommit] = []
        held.observe(transaction.checkpoint)
        # Not the bound method: a cycle would keep every batch's rows until a full collection.
        self._folding = Folding(model, transaction.load, partial(_history, transaction, self.commits), held)
        self._requests: dict[tuple[str, str, str | None], StoredCommit] = {}
        self._position = transaction.head.position
        self.source = transaction.head.source

    async def prepare(self, keys: Collection[AggregateKey], drafts: Sequence[Draft]) -> bool:
        """Read what the commits need, and apply what other code has appended, unless that is too much."""
        transaction, missed = self._transaction, list[StoredCommit]()
        if behind := transaction.head.position - transaction.checkpoint.position:
            if behind > BATCH:
                return False
            missed += await backlog(
                self._model.name, transaction.checkpoint, transaction.head, transaction.read
            )
            if missed[-1].position < transaction.head.position:
                return False
        await self._folding.load({*keys, *(commit.key for commit in missed)})
        for commit in missed:
            await self._folding.follow(commit)
        if any(draft.omits_tenant for draft in drafts):
            self._has_named_tenant = await self._tenancy.has_named(transaction, transaction.head.position)
        wanted = {(*draft.key, draft.request_id) for draft in drafts if draft.request_id is not None}
        wanted = {request for request in wanted if request[:2] in self._folding.aggregates}
        if wanted:
            self._requests = {(*it.key, it.request_id): it for it in await transaction.requests(wanted)}
        return True

    @property
    def size(self) -> int:
        return self._folding.size + sum(len(commit.events) for commit in self.commits)

    @contextmanager
    def skimming(self) -> Iterator[None]:
        """For commits of which none may be refused: after a failure the batch must be given up."""
        self._folding.skims = True
        yield
        self._folding.settle()

    async def load(self, keys: Collection[AggregateKey]) -> None:
        await self._folding.load(keys)

    async def fates(self, keys: Collection[AggregateKey]) -> dict[AggregateKey, str | None]:
        return await fates(self._transaction, keys)

    def version(self, key: AggregateKey) -> int:
        aggregate = self._folding.aggregates.get(key)
        return aggregate.version if aggregate else 0

    async def add(self, draft: Draft, *, lenient: bool = False) -> Receipt:
        """A `lenient` one is from another log, where a request may have made several commits."""
        (tenant, id), request_id = draft.key, draft.request_id
        if draft.omits_tenant and self._has_named_tenant:
            raise self._tenancy.refusal(InvalidCommit)
        if (
            request_id is not None
            and not lenient
            and (earlier := self._requests.get((tenant, id, request_id)))
        ):
            return self._repeat(draft, earlier)
        before = self._folding.aggregates.get(draft.key)
        version, owner, space = (before.version, before.owner, before.space) if before else (0, None, None)
        if draft.expected_version is not None and draft.expected_version != version:
            raise VersionConflict(
                f"{self._model.name} {id!r} is at version {version}, not {draft.expected_version}: "
                "load it and decide again"
            )
        commit = StoredCommit(
            self._position + 1,
            tenant,
            id,
            version + 1,
            self._now if draft.time is None else draft.time,
            owner if draft.owner is None else draft.owner or None,
            space if draft.space is None else draft.space or None,
            draft.operator,
            request_id,
            draft.events.stored or draft.events.json,
        )
        await self._apply(commit, draft.events, lenient=lenient)
        if request_id is not None:
            self._requests[tenant, id, request_id] = commit
        return Receipt(commit.version, commit.position)

    async def remove(self, key: AggregateKey, moved_to: str | None) -> None:
        """Take out a followed aggregate, for good unless it goes to another tenant."""
        self._position += 1
        self.commits.append(lasting_tombstone(self._position, key, self._now, moved_to))
        await self._folding.follow(self.commits[-1])

    async def adopt(self, tenant: str, commits: Sequence[StoredCommit]) -> None:
        """Store an aggregate's commits anew, in another tenant."""
        for commit in commits:
            moved = replace(commit, position=self._position + 1, tenant=tenant)
            await self._apply(moved, self._model.event_codec.decode(commit.events), lenient=True)

    async def history(self, key: AggregateKey) -> Sequence[StoredCommit]:
        return await _history(self._transaction, self.commits, key)

    async def commit(self) -> None:
        transaction, changes = self._transaction, self._folding.changes()
        since, head = transaction.head.position, Head(self._position, self.source)
        if changes is not None or head != transaction.head:
            await transaction.commit(self.commits, head, changes or unchanged(transaction.checkpoint))
        self._folding.hold()
        if not self._has_named_tenant:
            self._tenancy.none_added(since, head.position)

    async def _apply(self, commit: StoredCommit, events: EncodedEvents, *, lenient: bool) -> None:
        await self._folding.apply(commit, events, lenient=lenient)
        self._position = commit.position
        self._has_named_tenant |= commit.tenant != DEFAULT_TENANT
        self.commits.append(commit)

    def _repeat(self, draft: Draft, earlier: StoredCommit) -> Receipt:
        codec = self._model.event_codec
        if earlier.events != draft.events.json and codec.decode(earlier.events).events != draft.events.events:
            raise RequestConflict(
                f"request {draft.request_id!r} stored other events as version {earlier.version} of "
                f"{self._model.name} {earlier.id!r}: give each request an id of its own"
            )
        return Receipt(earlier.version, earlier.position)


async def _history(
    transaction: Transaction, unstored: Sequence[StoredCommit], key: AggregateKey
) -> Sequence[StoredCommit]:
    own = [commit for commit in unstored if commit.id == key[1] and commit.tenant == key[0]]
    removals = [number for number, commit in enumerate(own) if commit.is_tombstone]
    return own[removals[-1] :] if removals else [*await transaction.history(key), *own]
