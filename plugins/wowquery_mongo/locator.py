"""Finds a generation's collections, which a rebuild in any process may replace.

Renaming collections and moving a checkpoint cannot be done at once. So a generation's entry in its model's
document points to its collections, and a rebuild moves the pointer. The old ones are then dropped, and read
as empty.
"""

from collections.abc import Callable, Mapping

from wowquery import QueryTimeout, StorageUnavailable, WowError
from wowquery.spi.plan import Bindings
from wowquery.spi.store import Checkpoint, Generation
from wowquery_mongo.compiler.matches import PipelineTarget
from wowquery_mongo.connection import MongoConnection
from wowquery_mongo.documents import RECORD, Document, GenerationCollections, Pipeline
from wowquery_mongo.registry import ENTRIES, ModelRegistry, checkpoint_of, collections_of, entries_of


class CollectionLocator:
    """Remembers which collections one generation has, and chooses the connection for its queries.

    Event records are joined to snapshots, and those past the snapshots' checkpoint must not be shown. So for
    event records it also finds the snapshots' collection, and that bound.
    """

    collections: GenerationCollections
    """The generation's collections, as last read from the primary."""
    token: str
    """The token that ends their names."""

    def __init__(self, registry: ModelRegistry, generation: Generation, entries: Document) -> None:
        self.standalone = registry.primary.standalone or registry.queries.standalone
        self._registry = registry
        self._model, self._id = generation.model, generation.id
        self._stem = registry.stem(self._model)
        self._snapshots_id = generation.snapshots.id if generation.snapshots else None
        self._on_replica: GenerationCollections | None = None
        self.update_from(entries)

    def update_from(self, entries: Document) -> Checkpoint:
        """Remember the collections in entries that were read from the primary, and return the checkpoint."""
        entry = self._registry.entry(entries, self._model, self._id)
        self.collections, self.token = collections_of(self._stem, entry), entry["token"]
        self._unbounded = self._unbounded_target(entries)
        return checkpoint_of(entry)

    async def checkpoint(self, fresh: bool) -> Checkpoint:
        """Read the generation's checkpoint. Raises `StorageFailed` if the generation was dropped."""
        return checkpoint_of((await self._read_entries(fresh))[1][self._id])

    async def read(
        self, rows: Callable[[GenerationCollections], Document]
    ) -> tuple[Document, list[Document]]:
        """Read the model's document and some rows from the primary, in one round trip.

        `rows` gives the operand of a `$unionWith`. It is called again if the collections have changed.
        """
        registry = self._registry
        async with registry.primary.deadline():
            while True:
                collections = self.collections
                found = await registry.read(
                    [{"$match": {"_id": self._model}}, {"$unionWith": rows(collections)}]
                )
                # A router gives the model's document and the rows in any order.
                document = next((each for each in found if RECORD not in each), {})
                self.update_from(entries_of(document))
                if collections == self.collections:
                    return document, [each for each in found if RECORD in each]

    async def query_events_in_one_trip(
        self, pipeline: Callable[[PipelineTarget], Pipeline], bindings: Bindings
    ) -> list[Document] | None:
        """Query event records with no bound, and read the checkpoints with them to see that none was needed.

        Returns `None` if one was, or if this shortcut does not apply. The caller then uses `target`.
        """
        registry, target = self._registry, self._unbounded
        if target is None:
            return None
        model_entries = [{"$match": {"_id": self._model}}, {"$project": {ENTRIES: 1}}]
        checked = [
            *pipeline(target),
            {"$unionWith": {"coll": registry.models.name, "pipeline": model_entries}},
        ]
        try:
            connection = registry.primary if bindings.fresh else registry.queries
            found = await connection.query(target.collection, checked, bindings.timeout)
        except (StorageUnavailable, QueryTimeout):
            raise
        except WowError:
            # The cause may be a record past the snapshots' checkpoint, which a bounded query skips.
            return None
        entries: Document = next((each[ENTRIES] for each in found if ENTRIES in each), {})
        return (
            [each for each in found if ENTRIES not in each]
            if self._unbounded_target(entries) == target
            else None
        )

    async def target(self, fresh: bool) -> tuple[MongoConnection, PipelineTarget]:
        """Where to run a query. For event records that takes a read, of their snapshots' checkpoint."""
        registry = self._registry
        if self._snapshots_id is not None:
            connection, entries = await self._read_entries(fresh)
            return connection, self._bounded_target(entries, self._snapshots_id)
        if fresh or registry.queries is registry.primary:
            connection = registry.primary
        elif self._on_replica == self.collections:
            connection = registry.queries
        else:
            connection, _ = await self._read_entries(fresh)
        return connection, PipelineTarget(self.collections.records, self.collections.records)

    async def was_replaced(self, target: PipelineTarget, fresh: bool) -> bool:
        """Read the entries again, and return whether they now point to other collections than `target`."""
        _, entries = await self._read_entries(fresh)
        if self._snapshots_id is None:
            return self.collections.records != target.collection
        return self._bounded_target(entries, self._snapshots_id)[:2] != target[:2]

    @staticmethod
    async def was_any_replaced(targets: Mapping["CollectionLocator", PipelineTarget], fresh: bool) -> bool:
        """`was_replaced` for several generations of snapshots. If `fresh` and none was, it takes one read."""
        if fresh:
            registry = next(iter(targets))._registry
            latest = await registry.latest_entries({each._model for each in targets})
            targets = {each: it for each, it in targets.items() if not each._is_in(latest, it)}
        return any([await each.was_replaced(target, fresh) for each, target in targets.items()])

    def _is_in(self, entries_by_model: Mapping[str, Document], target: PipelineTarget) -> bool:
        entry = entries_by_model.get(self._model, {}).get(self._id)
        return entry is not None and collections_of(self._stem, entry).records == target.collection

    def _unbounded_target(self, entries: Document) -> PipelineTarget | None:
        """The target for event records that are not ahead of their snapshots, and otherwise `None`.

        It is always `None` on a standalone server, whose rows may be ahead of their own checkpoint.
        """
        events, snapshots = entries.get(self._id), entries.get(self._snapshots_id or "")
        if self.standalone or not events or not snapshots or events["position"] > snapshots["position"]:
            return None
        return PipelineTarget(
            collections_of(self._stem, events).records, collections_of(self._stem, snapshots).records
        )

    def _bounded_target(self, entries: Document, snapshots_id: str) -> PipelineTarget:
        snapshots = self._registry.entry(entries, self._model, snapshots_id)
        return PipelineTarget(
            self.collections.records, collections_of(self._stem, snapshots).records, snapshots["position"]
        )

    async def _read_entries(self, fresh: bool) -> tuple[MongoConnection, Document]:
        """Read the model's entries, and return the connection that answered.

        A replica is used only once it points to the same collections as the primary, since it then has all
        their rows.
        """
        registry = self._registry
        if not fresh and registry.queries is not registry.primary:
            entries = await registry.entries(self._model, fresh=False)
            entry = entries.get(self._id)
            self._on_replica = None if entry is None else collections_of(self._stem, entry)
            if self._on_replica == self.collections and self._snapshots_id in (None, *entries):
                self._unbounded = self._unbounded_target(entries)
                return registry.queries, entries
        self.update_from(entries := await registry.entries(self._model))
        return registry.primary, entries
