"""Finds a generation's collections, which a rebuild in any process may replace.

Renaming collections and moving a checkpoint cannot be done at once, so a generation's entry points to its
collections and a rebuild moves the pointer. The old ones are then dropped, and read as empty.
"""

from collections.abc import Callable

from wowquery import QueryTimeout, StorageUnavailable, WowError
from wowquery.spi.plan import Bindings
from wowquery.spi.store import Checkpoint, Generation
from wowquery_mongo.compiler.selects import Target
from wowquery_mongo.connection import Connection
from wowquery_mongo.documents import RECORD, Document, Pipeline, Place
from wowquery_mongo.registry import ENTRIES, Registry, checkpoint_of, entries_of, place_of


class Locator:
    place: Place
    """As the primary last gave it."""
    token: str
    """That of the place."""

    def __init__(self, registry: Registry, generation: Generation, entries: Document) -> None:
        self.standalone = registry.primary.standalone or registry.queries.standalone
        self._registry = registry
        self._model, self._id = generation.model, generation.id
        self._stem = registry.stem(self._model)
        self._snapshots_id = generation.snapshots.id if generation.snapshots else None
        self._replicated: Place | None = None
        self.locate(entries)

    def locate(self, entries: Document) -> Checkpoint:
        """Take note of what the primary holds."""
        entry = self._registry.entry(entries, self._model, self._id)
        self.place, self.token = place_of(self._stem, entry), entry["token"]
        self._level = self._level_target(entries)
        return checkpoint_of(entry)

    async def checkpoint(self, fresh: bool) -> Checkpoint:
        return checkpoint_of((await self._entries(fresh))[1][self._id])

    async def read(self, rows: Callable[[Place], Document]) -> tuple[Document, list[Document]]:
        """The model's document, then the answer of a `$unionWith`: in one round trip, from the primary."""
        registry = self._registry
        async with registry.primary.deadline():
            while True:
                place = self.place
                found = await registry.read([{"$match": {"_id": self._model}}, {"$unionWith": rows(place)}])
                # A router gives them in any order.
                document = next((each for each in found if RECORD not in each), {})
                self.locate(entries_of(document))
                if place == self.place:
                    return document, [each for each in found if RECORD in each]

    async def query_if_level(
        self, pipeline: Callable[[Target], Pipeline], call: Bindings
    ) -> list[Document] | None:
        """Query event records in one round trip, which also shows whether they are ahead of their snapshots.

        `None` if they are, or if this was no way to tell.
        """
        registry, at = self._registry, self._level
        if at is None:
            return None
        own = [{"$match": {"_id": self._model}}, {"$project": {ENTRIES: 1}}]
        checked = [*pipeline(at), {"$unionWith": {"coll": registry.models.name, "pipeline": own}}]
        try:
            connection = registry.primary if call.fresh else registry.queries
            found = await connection.query(at.collection, checked, call.timeout)
        except (StorageUnavailable, QueryTimeout):
            raise
        except WowError:
            # A record that must not be shown may be the cause.
            return None
        entries: Document = next((each[ENTRIES] for each in found if ENTRIES in each), {})
        return [each for each in found if ENTRIES not in each] if self._level_target(entries) == at else None

    async def target(self, fresh: bool) -> tuple[Connection, Target]:
        """Where a query runs. For event records that takes a read, of their snapshots' checkpoint."""
        registry = self._registry
        if self._snapshots_id is not None:
            connection, entries = await self._entries(fresh)
            return connection, self._joined(entries, self._snapshots_id)
        if fresh or registry.queries is registry.primary:
            connection = registry.primary
        elif self._replicated == self.place:
            connection = registry.queries
        else:
            connection, _ = await self._entries(fresh)
        return connection, Target(self.place.records, self.place.records)

    async def has_left(self, target: Target, fresh: bool) -> bool:
        _, entries = await self._entries(fresh)
        if self._snapshots_id is None:
            return self.place.records != target.collection
        return self._joined(entries, self._snapshots_id)[:2] != target[:2]

    def _level_target(self, entries: Document) -> Target | None:
        """With no bound, if none is needed. A standalone server's rows may be ahead of their checkpoint."""
        own, snapshots = entries.get(self._id), entries.get(self._snapshots_id or "")
        if self.standalone or not own or not snapshots or own["position"] > snapshots["position"]:
            return None
        return Target(place_of(self._stem, own).records, place_of(self._stem, snapshots).records)

    def _joined(self, entries: Document, snapshots_id: str) -> Target:
        snapshots = self._registry.entry(entries, self._model, snapshots_id)
        return Target(self.place.records, place_of(self._stem, snapshots).records, snapshots["position"])

    async def _entries(self, fresh: bool) -> tuple[Connection, Document]:
        """A replica answers only once it points to the same collections, which it then holds whole."""
        registry = self._registry
        if not fresh and registry.queries is not registry.primary:
            entries = await registry.entries(self._model, fresh=False)
            entry = entries.get(self._id)
            self._replicated = None if entry is None else place_of(self._stem, entry)
            if self._replicated == self.place and self._snapshots_id in (None, *entries):
                self._level = self._level_target(entries)
                return registry.queries, entries
        self.locate(entries := await registry.entries(self._model))
        return registry.primary, entries
