"""Removes erased values from the statistics of PostgreSQL's planner, by running ANALYZE again.

It is all one message, so a client that stops holds nothing, and none of its locks conflicts with an append's.
"""

import asyncio

from wowquery import StorageFailed, StorageUnavailable
from wowquery_sql.postgresql.database import PostgresDatabase, lock_wait
from wowquery_sql.postgresql.scripts import do_block, maintenance_lock_steps, names_query, with_literals
from wowquery_sql.stored.database import Command
from wowquery_sql.stored.erasure_cleanup import pending_cleanup
from wowquery_sql.stored.names import table_name
from wowquery_sql.stored.shared_tables import SharedTables

_POLL = 100
"""Milliseconds between tries for the tables' locks."""
_VARIABLES = "_table text; target regclass; names text; blanks text; blank tid;"

_WITH_STATISTICS = """
    SELECT FROM pg_class AS it JOIN pg_namespace ON pg_namespace.oid = relnamespace
    WHERE it.oid = ANY(ARRAY(SELECT indexrelid FROM pg_index WHERE indrelid = target) || target::oid)
    AND EXISTS (SELECT FROM pg_stats WHERE schemaname = nspname AND tablename = it.relname)
"""
# Without one of these rights, ANALYZE only warns.
_MAY_ANALYZE = """
    SELECT pg_has_role(relowner, 'USAGE') OR pg_has_role(datdba, 'USAGE') OR CASE
        WHEN current_setting('server_version_num')::int >= 170000 THEN has_table_privilege(target, 'MAINTAIN')
    END FROM pg_class, pg_database WHERE pg_class.oid = target AND datname = current_database()
"""
# The values of a dummy row. No tenant is empty, so it collides with no other row. It has an owner, which
# puts it into the partial indexes.
_BLANK_ROW = """
    SELECT string_agg(quote_ident(attname), ', '), string_agg(quote_literal(CASE format_type(atttypid, NULL)
        WHEN 'text' THEN '' WHEN 'bytea' THEN '' WHEN 'jsonb' THEN '{}' ELSE '0'
    END), ', ') INTO names, blanks
    FROM pg_attribute WHERE attrelid = target AND attnum > 0 AND (attnotnull OR attname = 'owner_id')
"""
# ANALYZE leaves the statistics of a table or an index as they were if it finds no row for them, so an
# empty one is analysed again with the dummy row.
_ONE_TABLE = f"""
    target := to_regclass(quote_ident(_table));
    CONTINUE WHEN NOT EXISTS ({_WITH_STATISTICS});
    IF ({_MAY_ANALYZE}) IS NOT TRUE THEN RAISE insufficient_privilege; END IF;
    EXECUTE format('ANALYZE %s', target);
    CONTINUE WHEN NOT EXISTS ({_WITH_STATISTICS} AND reltuples = 0);
    {_BLANK_ROW};
    EXECUTE format('INSERT INTO %s (%s) VALUES (%s) RETURNING ctid', target, names, blanks) INTO blank;
    EXECUTE format('ANALYZE %s', target);
    EXECUTE format('DELETE FROM %s WHERE ctid = %L', target, blank);
"""


async def clean_up_erasures(
    shared: SharedTables, database: PostgresDatabase, model: str, erased: int
) -> None:
    """Do the model's clean-up if one is due. It raises if a table stays locked, or may not be analysed."""
    deadline = database.deadline()
    if (cleanup := await pending_cleanup(shared, model, erased)) is None:
        return
    tables = names_query(
        [*cleanup.tables, table_name(shared.prefix, model, "commits"), shared.set_aside.name]
    )
    # The record comes first, as its row's lock has other processes wait and then find nothing to do.
    # The tables' locks rule out an ANALYZE that took its sample before the erasure.
    steps = f"""
        {with_literals(cleanup.record())};
        IF NOT FOUND THEN RETURN; END IF;
        {maintenance_lock_steps(tables)}
        FOR _table IN {tables} LOOP
            BEGIN {_ONE_TABLE} EXCEPTION WHEN undefined_table THEN END;
        END LOOP;
        EXCEPTION WHEN insufficient_privilege THEN RAISE INFO 'refused';
        WHEN lock_not_available THEN RAISE INFO 'busy';
    """
    left = f"wow.stores.{shared.context.name} may still have erased values of {model} in pg_stats"
    try:
        refused = await _once_free(database, Command(do_block(steps, _VARIABLES)), deadline)
    except StorageUnavailable as error:
        raise StorageUnavailable(
            f"{left}: erase again once no index is being built and no VACUUM is running ({error})"
        ) from error.__cause__
    if refused:
        raise StorageFailed(
            f"{left}, since this user may not ANALYZE its tables: grant it MAINTAIN on them, or before "
            "PostgreSQL 17 the role that owns them, and erase again"
        )


async def _once_free(database: PostgresDatabase, command: Command, deadline: float) -> list[str]:
    """Run the script, and again while it reports that a table is busy."""
    while (notices := await database.script(command, deadline, stores=False)) == ["busy"]:
        if lock_wait(deadline) < 2 * _POLL:
            raise StorageUnavailable("a table was locked for all of wow.write-timeout")
        await asyncio.sleep(_POLL / 1000)
    return notices
