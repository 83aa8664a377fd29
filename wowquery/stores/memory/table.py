"""One kind of record, by key and by each index."""

from collections.abc import Sequence
from operator import itemgetter
from typing import Any

from cachetools import LRUCache

from wowquery.ir.conditions import Condition
from wowquery.ir.statements import Order
from wowquery.model.commits import AggregateKey
from wowquery.model.schema import Schema
from wowquery.stores.memory.access import Access, access_to
from wowquery.stores.memory.index import GREATEST, Index, layout
from wowquery.stores.values import StoredRow


class Table:
    def __init__(self, schema: Schema) -> None:
        self.rows: dict[Any, StoredRow] = {}
        self.primary = Index(layout(schema, ()), ())
        self._key = itemgetter(*schema.key)
        self._indexes = {self.primary.columns: self.primary}
        self._accesses: LRUCache[tuple[Condition, tuple[Order, ...]], list[Access]] = LRUCache(1024)

    def declare(self, schema: Schema) -> None:
        """Add the schema's indexes. Others stay, because other code may be using them."""
        for columns in (layout(schema, paths) for paths in schema.indexes):
            if columns not in self._indexes:
                self._indexes[columns] = Index(columns, self.rows.values())
                self._accesses.clear()

    def put(self, row: StoredRow) -> None:
        key = self._key(row.keys)
        replaced = self.rows.get(key)
        self.rows[key] = row
        for index in self._indexes.values():
            if replaced is not None:
                index.remove(replaced)
            index.add(row)

    def erase(self, aggregate: AggregateKey) -> None:
        for row in list(self.primary.rows(self.primary.span(aggregate, (*aggregate, GREATEST)))):
            del self.rows[self._key(row.keys)]
            for index in self._indexes.values():
                index.remove(row)

    def accesses(self, where: Condition, order: tuple[Order, ...]) -> Sequence[Access]:
        """The ways to read that are worth comparing: by key, and by each index that narrows or orders."""
        found = self._accesses.get((where, order))
        if found is None:
            found = self._accesses[where, order] = [
                access
                for index in self._indexes.values()
                if (access := access_to(index, where, order))
                and (index is self.primary or access.depth > 1 or (order and access.ordered))
            ]
        return found
