"""The tables that all of a store's models share, such as logs' heads and generations' checkpoints.

`SharedTables` defines and creates them. Every log and view runs its statements through it.
"""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from functools import cached_property, reduce
from typing import Any

import sqlalchemy as sa

from wowquery import StorageFailed
from wowquery.spi.store import Checkpoint, Generation, StoreContext
from wowquery_sql.fields import Rows, Sql
from wowquery_sql.statements import Prepared, Values, inline, operand
from wowquery_sql.stored.database import Command, SqlDatabase
from wowquery_sql.stored.ddl import DdlRunner, TableDefinition
from wowquery_sql.stored.names import listed_tables, table_name
from wowquery_sql.stored.storage import SqlStorage
from wowquery_sql.text import TEXT, escape, unescape

FORMAT = 2
"""The version of the stored format that this code reads and writes."""

HEAD_COLUMNS = ("position", "erased", "source")
CHECKPOINT_COLUMNS = ("position", "digest", "epoch", "erased", "unkeyed", "cursor", "error", "set_aside")


def text_operand(slot: int) -> Sql:
    """A parameter for the text in a slot, which it escapes."""
    return operand(slot, TEXT.type, escape)


def number_operand(slot: int) -> Sql:
    """A parameter for the integer in a slot."""
    return operand(slot, sa.BigInteger())


def checkpoint_from(row: Sequence[Any]) -> Checkpoint:
    """Decode a checkpoint from a row that starts with `CHECKPOINT_COLUMNS`."""
    cursor, error = row[5] and unescape(row[5]), row[6] and unescape(row[6])
    return Checkpoint(row[0], unescape(row[1]), row[2], row[3], row[4], cursor, error, row[7])


def checkpoint_values(checkpoint: Checkpoint) -> list[Any]:
    """Encode a checkpoint as the values of `CHECKPOINT_COLUMNS`."""
    cursor = checkpoint.cursor and escape(checkpoint.cursor)
    error = checkpoint.error and escape(checkpoint.error.encode(errors="backslashreplace").decode())
    return [
        checkpoint.position,
        escape(checkpoint.digest),
        checkpoint.epoch,
        checkpoint.erased,
        checkpoint.unkeyed,
        cursor,
        error,
        checkpoint.set_aside,
    ]


class SharedTables:
    """A store's shared tables, with the means to compile and run statements in that store."""

    def __init__(
        self,
        database: SqlDatabase,
        storage: SqlStorage,
        context: StoreContext,
        migrate: Callable[["SharedTables"], Awaitable[None]],
    ) -> None:
        self.database = database
        self.storage = storage
        self.context = context
        self.ddl = DdlRunner(database, storage, context)
        self.prefix = context.properties.prefix
        self._migrate = migrate
        self._ready = False
        self._ensuring = asyncio.Lock()

        text = storage.text_type
        self.format = self._table("format", sa.Column("version", sa.BigInteger, autoincrement=False))
        self.heads = self._table(
            "heads",
            sa.Column("model", text),
            *_counters("position", "erased", "sequence"),
            sa.Column("source", sa.LargeBinary),
            *_lease_columns(text),
        )
        self.checkpoints = self._table(
            "checkpoints",
            sa.Column("model", text),
            sa.Column("id", text),
            *_counters("position", "epoch", "erased", "unkeyed", "set_aside"),
            sa.Column("digest", text, nullable=False, server_default=""),
            sa.Column("cursor", text),
            sa.Column("error", text),
            # The names of its tables, so that code which does not know the generation can erase from it.
            sa.Column("records_table", text, nullable=False),
            sa.Column("history_table", text),
            key=2,
        )
        # Apart from the checkpoints, so that neither taking a lease nor noting a use waits for an append.
        self.leases = self._table(
            "leases",
            sa.Column("model", text),
            sa.Column("id", text),
            sa.Column("used", sa.Double, nullable=False),
            *_lease_columns(text),
            key=2,
        )
        # Digests of erased aggregates' request ids, so that a repeated request brings none back.
        self.erased_requests = self._table(
            "erased_requests",
            sa.Column("model", text),
            sa.Column("digest", text),
            *_counters("version", "position"),
            key=2,
        )
        self.descriptions = self._table(
            "descriptions", sa.Column("model", text), sa.Column("description", sa.LargeBinary, nullable=False)
        )
        # The aggregates that each generation has set aside.
        self.set_aside = self._table(
            "set_aside",
            *(sa.Column(name, text) for name in ("model", "tenant_id", "aggregate_id", "id")),
            *_counters("position"),
            sa.Column("record", sa.LargeBinary, nullable=False),
            key=4,
        )
        # This is here for its index, by which a generation's rows are listed.
        self.set_aside.append_constraint(
            sa.UniqueConstraint("model", "id", "position", "tenant_id", "aggregate_id")
        )
        # See `erasure_cleanup`.
        self.cleanups = self._table("scrubs", sa.Column("model", text), *_counters("epochs"))

        self.head_columns = [self.heads.c[name] for name in HEAD_COLUMNS]
        self.checkpoint_columns = [self.checkpoints.c[name] for name in CHECKPOINT_COLUMNS]

    def prepare(self, statement: sa.ClauseElement, *, index_scan: bool = False) -> Prepared:
        """Compile a statement. `index_scan` says that one plan of index scans suits all its values."""
        dialect = self.storage.dialect
        return Prepared(
            statement, dialect.sql, dialect.index_scan_hint if index_scan else "", self.database.schema
        )

    def command(self, statement: sa.ClauseElement, *values: object) -> Command:
        """Compile a statement and bind its values at once. Nothing is cached, so it suits rare ones."""
        prepared = self.prepare(statement)
        return Command(prepared.sql, prepared.parameters(values))

    def read(self, query: Prepared, values: Values, *, urgent: bool = False) -> Awaitable[Rows]:
        return self.database.read(query.sql, query.parameters(values), urgent=urgent)

    def execute(self, statement: Prepared, values: Values) -> Awaitable[Rows]:
        return self.database.execute(statement.sql, statement.parameters(values))

    def version_of(self, generation: Generation) -> Sql:
        """A generation's checkpoint as one text, which is null once it is dropped."""
        own = self.checkpoints.c
        parts = own.epoch, own.position, own.set_aside, sa.func.coalesce(own.cursor, inline("")), own.digest
        text = reduce(
            lambda text, part: text.concat(sa.cast(part, sa.Text)).concat(inline(" ")), parts, inline("")
        )
        found = sa.select(text).where(own.model == escape(generation.model), own.id == generation.id)
        return found.correlate(None).scalar_subquery()

    def take_lease(self, table: sa.Table, row: Sql, slot: int) -> sa.ClauseElement:
        """An UPDATE that takes a lease or a reservation, and returns a row, unless another holder has it.

        The holder is in the slot, and the seconds are in the next.
        """
        columns, now, holder = table.c, self.storage.now, text_operand(slot)
        free = sa.or_(columns.holder.is_(None), columns.holder == holder, columns.held_until <= now)
        until = now + operand(slot + 1, sa.Double(), float)
        return sa.update(table).where(row, free).values(holder=holder, held_until=until).returning(inline(1))

    def forget_commands(self, model: str, generation_id: str) -> list[Command]:
        """The commands that delete a generation's rows from the shared tables."""
        return [Command(each.sql, each.parameters((model, generation_id))) for each in self._forget]

    def promote_commands(self, staged: Generation, live: Generation) -> list[Command]:
        """The commands that give `live` the `SetAsideRecord`s of `staged`, and forget `staged`."""
        table = self.set_aside
        move = sa.update(table).where(one_generation(table)).values(id=text_operand(2))
        return [
            self.command(sa.delete(table).where(one_generation(table)), live.model, live.id),
            self.command(move, staged.model, staged.id, live.id),
            *self.forget_commands(staged.model, staged.id),
        ]

    async def check_format(self) -> int | None:
        """Read the version of the stored format, if there is one. One newer than this code's is refused."""
        if "version" not in (await self.ddl.find(self.format)).columns:
            return None
        versions = [version for (version,) in await self.database.read(*self.command(sa.select(self.format)))]
        if (found := max(versions, default=FORMAT)) > FORMAT:
            raise StorageFailed(
                f"wow.stores.{self.context.name} holds stored format {found}, which is newer than this "
                f"wowquery's format {FORMAT}: upgrade wowquery"
            )
        # There are two while a migration is under way.
        return min(versions, default=None)

    async def ensure(self) -> None:
        """Create, check or migrate the shared tables, once.

        It is not done on opening, since a store that only serves datasets is never written.
        """
        if self._ready:
            return
        async with self._ensuring:
            if not self._ready:
                if (found := await self.check_format()) is not None and found < FORMAT:
                    self.context.require_migration(found)
                    await self._migrate(self)
                if found is None:
                    version = self.command(sa.insert(self.format).values(version=inline(FORMAT)))
                    await self.ddl.ensure(
                        TableDefinition(self.format, initial_commands=[version]),
                        "the format's version",
                        revoke=False,
                    )
                await self.ddl.ensure(self.definition(), "heads and checkpoints", revoke=False)
                if self.storage.public_grants_query is not None:
                    await self.ddl.revoke_public_grants(await self._all_tables())
                self._ready = True

    def definition(self) -> TableDefinition:
        """The definition of all the shared tables, except that of the format's version."""
        others = [
            self.checkpoints,
            self.leases,
            self.erased_requests,
            self.descriptions,
            self.set_aside,
            self.cleanups,
        ]
        return TableDefinition(
            self.heads,
            initial_commands=[*map(Command, self.storage.sequence_ddl(self.heads))],
            other_tables=others,
        )

    def dropped_error(self, generation: Generation) -> StorageFailed:
        return StorageFailed(
            f"generation {generation.id} of {generation.model} was dropped from "
            f"wow.stores.{self.context.name}: restart this process to build it again"
        )

    def missing_head_error(self) -> StorageFailed:
        return StorageFailed(
            f"wow.stores.{self.context.name}: a log's row was deleted from {self.heads.name}: restore it"
        )

    @cached_property
    def _forget(self) -> list[Prepared]:
        tables = self.checkpoints, self.leases, self.set_aside
        return [self.prepare(sa.delete(each).where(one_generation(each))) for each in tables]

    async def _all_tables(self) -> set[str]:
        """The names of the tables of every model and generation, whether or not this process knows it."""
        columns, read = self.checkpoints.c, self.database.read
        models = await read(*self.command(sa.select(self.heads.c.model)))
        generations = await read(*self.command(sa.select(columns.records_table, columns.history_table)))
        return {
            self.format.name,
            *(table.name for table in self.definition().tables),
            *(table_name(self.prefix, unescape(model), "commits") for (model,) in models),
            *(name for names in generations for name in listed_tables(self.prefix, *names)),
        }

    def _table(self, name: str, *columns: sa.Column[Any], key: int = 1) -> sa.Table:
        """Define a shared table, whose first `key` columns are its primary key."""
        primary = sa.PrimaryKeyConstraint(*(column.name for column in columns[:key]))
        return sa.Table(self.prefix + name, sa.MetaData(), *columns, primary, sqlite_with_rowid=False)


def one_generation(table: sa.Table, slot: int = 0) -> Sql:
    """The test that a row is one generation's: the model is in the slot, and the id is in the next."""
    return sa.and_(table.c.model == text_operand(slot), table.c.id == text_operand(slot + 1))


def _counters(*names: str) -> list[sa.Column[int]]:
    return [sa.Column(name, sa.BigInteger, nullable=False, server_default=inline(0)) for name in names]


def _lease_columns(text: sa.Text) -> list[sa.Column[Any]]:
    return [sa.Column("holder", text), sa.Column("held_until", sa.Double)]
