"""Builds PL/pgSQL blocks, which run several steps in one message to the server and so can have no parameters.

The text of a statement reaches the server's log. So only names are written into it. Stored values are sent
ahead as settings of the transaction, from which the block reads them.
"""

import re
from collections.abc import Callable, Iterable

from wowquery_sql.stored.database import Command

# With no dollar sign left in it, a literal can neither end a block nor pass for a parameter.
_ESCAPES = str.maketrans({"\\": "\\\\", "'": "''", "$": "\\x24"})
_IN_ARRAY = str.maketrans({"\\": "\\\\", '"': '\\"'})
_PARAMETER = re.compile(r"\$([0-9]+)")

SEND_VALUES = (
    "SELECT count(set_config('wowquery.value' || number, value, true)) "
    "FROM unnest($1::text[]) WITH ORDINALITY AS it (value, number)"
)
"""Stores its parameter, the texts that `with_values_sent_ahead` gives, as settings of the transaction."""

# Seen by any user, an autovacuum worker is a session that has no user.
_ONLY_AUTOVACUUM = """
    SELECT bool_and(pid IN (SELECT pid FROM pg_stat_activity WHERE usesysid IS NULL)) FROM pg_locks
    WHERE relation = to_regclass(quote_ident(_table)) AND mode = 'ShareUpdateExclusiveLock'
    AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
"""


def literal(value: object) -> str:
    """A value as an SQL literal, which takes its type from where it stands. An array needs a cast."""
    match value:
        case None:
            return "NULL"
        case list() | tuple():
            return f"ARRAY[{', '.join(map(literal, value))}]"
        case _:
            return f"E'{str(value).translate(_ESCAPES)}'"


def with_literals(command: Command) -> str:
    """A command's SQL with its parameters written in. Never use it for stored values."""
    return _substituted(command, lambda _, value: literal(value))


def with_values_sent_ahead(command: Command) -> tuple[str, list[str | None]]:
    """A command's SQL with its parameters read from settings, and the texts to give `SEND_VALUES`.

    Each parameter needs a cast in the SQL.
    """

    def setting(number: int, value: object) -> str:
        return "NULL" if value is None else f"current_setting('wowquery.value{number}')"

    return _substituted(command, setting), list(map(_text, command.parameters))


def execute_steps(statements: Iterable[str]) -> str:
    """Steps of a block that run these statements, each parsed only when its turn comes."""
    return " ".join(f"EXECUTE {literal(sql)};" for sql in statements)


def do_block(steps: str, variables: str = "") -> str:
    """A `DO` statement that declares the variables and runs the steps."""
    return f"DO $wow$ DECLARE {variables} BEGIN {steps} END $wow$"


def names_query(tables: Iterable[str]) -> str:
    """A query that selects these names of tables, for `for_each_table`."""
    return f"SELECT unnest({literal(list(tables))}::text[])"


def for_each_table(tables: str, statement: str) -> str:
    """Steps that run a statement on each existing table that the query `tables` names.

    `statement` is an SQL expression that makes its text from the variable `_table`.
    """
    return f"""
        FOR _table IN {tables} LOOP
            CONTINUE WHEN to_regclass(quote_ident(_table)) IS NULL;
            BEGIN EXECUTE {statement}; EXCEPTION WHEN undefined_table THEN NULL; END;
        END LOOP;
    """


def lock_steps(tables: str, mode: str) -> str:
    """Steps that lock, in this mode, each existing table that the query `tables` names."""
    return for_each_table(tables, f"format('LOCK TABLE %I IN {mode} MODE', _table)")


def maintenance_lock_steps(tables: str) -> str:
    """Steps that keep out VACUUM, ANALYZE and index builds, but no append, or raise `lock_not_available`.

    They wait only for autovacuum, which then gives way. A concurrent index build waits for the block's
    snapshot, so to wait for one would be a deadlock.
    """
    wait = f"CASE WHEN ({_ONLY_AUTOVACUUM}) THEN '' ELSE 'NOWAIT' END"
    return for_each_table(
        tables, f"format('LOCK TABLE %I IN SHARE UPDATE EXCLUSIVE MODE %s', _table, {wait})"
    )


def _substituted(command: Command, spell: Callable[[int, object], str]) -> str:
    sql, values = command
    return (
        _PARAMETER.sub(lambda found: spell(int(found[1]), values[int(found[1]) - 1]), sql) if values else sql
    )


def _text(value: object) -> str | None:
    """A value in the text form that PostgreSQL casts from."""
    match value:
        case None:
            return None
        case bytes():
            return f"\\x{value.hex()}"
        case list() | tuple():
            elements = ("NULL" if it is None else f'"{it.translate(_IN_ARRAY)}"' for it in map(_text, value))
            return f"{{{','.join(elements)}}}"
        case bool():
            return f"{value:d}"
        case _:
            return str(value)
