"""SQL for statements that go in one message, and so can have no parameters.

The text of a statement reaches the server's log. So only names are written into it, and stored values are
staged: they are sent ahead, as settings of the transaction.
"""

import re
from collections.abc import Callable, Iterable

from wowquery_sql.stored.database import Command

# With no dollar sign left in it, a literal can neither end a block nor pass for a parameter.
_ESCAPES = str.maketrans({"\\": "\\\\", "'": "''", "$": "\\x24"})
_IN_ARRAY = str.maketrans({"\\": "\\\\", '"': '\\"'})
_PARAMETER = re.compile(r"\$([0-9]+)")

STAGE = (
    "SELECT count(set_config('wowquery.value' || number, value, true)) "
    "FROM unnest($1::text[]) WITH ORDINALITY AS it (value, number)"
)
"""Its parameter is the texts that `with_staged_values` gives."""

# Seen by any user, an autovacuum worker is a session that has no user.
_ONLY_AUTOVACUUM = """
    SELECT bool_and(pid IN (SELECT pid FROM pg_stat_activity WHERE usesysid IS NULL)) FROM pg_locks
    WHERE relation = to_regclass(quote_ident(_table)) AND mode = 'ShareUpdateExclusiveLock'
    AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
"""


def literal(value: object) -> str:
    """It takes its type from where it stands. An array needs a cast."""
    match value:
        case None:
            return "NULL"
        case list() | tuple():
            return f"ARRAY[{', '.join(map(literal, value))}]"
        case _:
            return f"E'{str(value).translate(_ESCAPES)}'"


def with_literals(command: Command) -> str:
    return _substituted(command, lambda _, value: literal(value))


def with_staged_values(command: Command) -> tuple[str, list[str | None]]:
    """Its SQL, in which each parameter needs a cast, and the texts to stage."""

    def setting(number: int, value: object) -> str:
        return "NULL" if value is None else f"current_setting('wowquery.value{number}')"

    return _substituted(command, setting), list(map(_text, command.parameters))


def executed(statements: Iterable[str]) -> str:
    """Steps of a block that run any statements, each parsed only when its turn comes."""
    return " ".join(f"EXECUTE {literal(sql)};" for sql in statements)


def block(steps: str, variables: str = "") -> str:
    return f"DO $wow$ DECLARE {variables} BEGIN {steps} END $wow$"


def listed(tables: Iterable[str]) -> str:
    return f"SELECT unnest({literal(list(tables))}::text[])"


def for_each_table(tables: str, statement: str) -> str:
    """Steps that run a statement, given as an expression of `_table`, on those of the tables that exist."""
    return f"""
        FOR _table IN {tables} LOOP
            CONTINUE WHEN to_regclass(quote_ident(_table)) IS NULL;
            BEGIN EXECUTE {statement}; EXCEPTION WHEN undefined_table THEN NULL; END;
        END LOOP;
    """


def locking(tables: str, mode: str) -> str:
    return for_each_table(tables, f"format('LOCK TABLE %I IN {mode} MODE', _table)")


def locking_for_maintenance(tables: str) -> str:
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
