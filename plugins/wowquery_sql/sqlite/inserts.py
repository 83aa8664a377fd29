"""Batches of rows as SQLite's statements."""

from functools import lru_cache
from itertools import chain

from wowquery_sql.sqlite.dialect import SqliteDialect
from wowquery_sql.stored.database import Batch, Command, Insert

_ROWS_PER_STATEMENT = (500, 128, 32, 8, 2, 1)
_MOST_PARAMETERS = 32_766


def inserts(batch: Batch, head: int = 0, sequence: int = 0) -> list[Command]:
    """Many rows to a statement, since a thread has to win the GIL back after each."""
    insert, columns = batch.insert, list(batch.columns)
    if head and insert.position:
        at = insert.columns.index(insert.position)
        columns[at] = [head + position for position in columns[at]]
    if insert.sequence:
        columns.append([sequence] * len(columns[0]))
    if len(columns[0]) == 1:
        return [Command(_insert_sql(insert, 1), [column[0] for column in columns])]
    width, values = len(columns), list(chain.from_iterable(zip(*columns, strict=True)))
    commands, start = [], 0
    for rows in _ROWS_PER_STATEMENT:
        while rows * width <= _MOST_PARAMETERS and (end := start + rows * width) <= len(values):
            commands.append(Command(_insert_sql(insert, rows), values[start:end]))
            start = end
    return commands


@lru_cache(maxsize=4096)
def _insert_sql(insert: Insert, rows: int) -> str:
    # By hand, since SQLAlchemy would take tens of milliseconds over thousands of parameters.
    quote = SqliteDialect.sql.identifier_preparer.quote
    values = ", ".join([f"({', '.join('?' * len(insert.targets))})"] * rows)
    # FAIL spares a journal for each statement. After a failure the whole transaction is rolled back anyway.
    return f"INSERT OR FAIL INTO {quote(insert.table.name)} {insert.clauses(quote, f'VALUES {values}')}"
