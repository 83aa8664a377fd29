"""The table of a generation's claims: the digests of the unique values that its aggregates hold."""

from collections.abc import Collection, Mapping
from functools import cached_property

import sqlalchemy as sa

from wowquery.spi.store import AggregateKey
from wowquery_sql.fields import Rows, TypedSql
from wowquery_sql.statements import Prepared
from wowquery_sql.stored.database import Insert, InsertBatch
from wowquery_sql.stored.names import claims_table
from wowquery_sql.stored.shared_tables import SharedTables
from wowquery_sql.text import TEXT, escape, unescape

_NO_CLAIMS: Collection[str | None] = [None]


class ClaimTable:
    """One generation's claims. They have a table of their own, which is dropped or renamed in one step."""

    def __init__(self, shared: SharedTables, history_table: str) -> None:
        self._shared = shared
        names = ["tenant_id", "aggregate_id", "digest"]
        self.table = sa.Table(
            claims_table(shared.prefix, history_table),
            sa.MetaData(),
            *(sa.Column(name, shared.storage.text_type, primary_key=True) for name in names),
            # This is here for its index, by which a digest's holders are found.
            sa.UniqueConstraint("digest", "tenant_id", "aggregate_id"),
            sqlite_with_rowid=False,
        )
        self._insert = Insert(self.table, names, names, replaces=False, replaces_sets=True)

    def batch(self, claims: Mapping[AggregateKey, Collection[str]]) -> InsertBatch:
        """Encode the claims that replace those of their aggregates."""
        rows = [
            (escape(tenant), escape(id_), digest and escape(digest))
            for (tenant, id_), digests in claims.items()
            for digest in digests or _NO_CLAIMS
        ]
        return InsertBatch(self._insert, list(zip(*rows, strict=True)))

    @cached_property
    def holders(self) -> Prepared:
        """The query for the claims on the digests in slot 0. `claimants_from` reads its rows."""
        storage, table = self._shared.storage, self.table
        wanted, [digest] = storage.tuples_table(1, lambda values: zip(values[0]))
        own = TypedSql(table.c.digest, TEXT, nullable=False)
        claims = storage.seek(sa.select(table).correlate(wanted), own, digest, digest)
        joined, found = storage.left_join(wanted, table, claims)
        return self._shared.prepare(sa.select(found).select_from(joined), index_scan=True)


def claimants_from(rows: Rows) -> dict[str, list[AggregateKey]]:
    """The aggregates that hold each digest, in order, from the rows of `ClaimTable.holders`."""
    claimants: dict[str, list[AggregateKey]] = {}
    for tenant, id_, digest in sorted({tuple(map(unescape, row)) for row in rows if row[0] is not None}):
        claimants.setdefault(digest, []).append((tenant, id_))
    return claimants
