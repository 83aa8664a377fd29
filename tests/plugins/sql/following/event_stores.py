"""Tables of the shapes that Message DB and Marten make, and writes such as theirs."""

import json
from uuid import uuid4

import psycopg

from tests.servers.postgres import execute


class MessageDb:
    """A message store."""

    def __init__(self, url):
        self.url = url
        execute(
            url,
            """CREATE SCHEMA message_store;
            CREATE TABLE message_store.messages (
                global_position bigserial PRIMARY KEY, position bigint NOT NULL,
                time timestamp NOT NULL DEFAULT timezone('utc', now()), stream_name text NOT NULL,
                type text NOT NULL, data jsonb, metadata jsonb, id uuid NOT NULL DEFAULT gen_random_uuid()
            );
            CREATE UNIQUE INDEX ON message_store.messages (id);
            CREATE UNIQUE INDEX ON message_store.messages (stream_name, position)""",
        )

    def write(self, stream, type="Deposited", data='{"amount": 1}', metadata=None, within=None):
        statement = """INSERT INTO message_store.messages (stream_name, type, data, metadata, position)
            SELECT %s, %s, %s, %s, count(*) FROM message_store.messages WHERE stream_name = %s"""
        values = stream, type, data, metadata and json.dumps(metadata), stream
        within.execute(statement, values) if within else execute(self.url, statement, values)


class Marten:
    """Marten's two tables. With `partitions` they are as it makes them to keep archived streams apart."""

    def __init__(self, url, id="uuid", conjoined=False, partitions=False):
        self.url = url
        tenant, archived = "tenant_id, " * conjoined, ", is_archived" * partitions
        shared = "tenant_id varchar DEFAULT '*DEFAULT*', is_archived boolean DEFAULT false"
        by_flag = "PARTITION BY LIST (is_archived)" * partitions
        execute(
            url,
            f"""CREATE TABLE mt_streams (
                id {id}, type varchar, version bigint, timestamp timestamptz NOT NULL DEFAULT now(),
                created timestamptz NOT NULL DEFAULT now(), {shared}, PRIMARY KEY ({tenant}id{archived})
            ) {by_flag};
            CREATE TABLE mt_events (
                seq_id bigint, id uuid NOT NULL, stream_id {id}, version bigint NOT NULL, data jsonb NOT NULL,
                type varchar(500) NOT NULL, timestamp timestamptz NOT NULL DEFAULT now(),
                mt_dotnet_type varchar, headers jsonb, {shared},
                PRIMARY KEY (seq_id{archived}), UNIQUE ({tenant}stream_id, version{archived})
            ) {by_flag};
            CREATE SEQUENCE mt_events_sequence""",
        )
        for name in ("mt_streams", "mt_events") * partitions:
            execute(url, f"CREATE TABLE {name}_archived PARTITION OF {name} FOR VALUES IN (true)")
            execute(url, f"CREATE TABLE {name}_default PARTITION OF {name} DEFAULT")

    def draw(self):
        return execute(self.url, "SELECT nextval('mt_events_sequence')")[0][0]

    def append(self, id, type="deposited", data='{"Amount": 1}', *, of="account", tenant="*DEFAULT*", **more):
        row = {"seq_id": more.pop("seq_id", None) or self.draw(), "id": uuid4(), "stream_id": id}
        with psycopg.connect(self.url) as connection:
            bump = "UPDATE mt_streams SET version = version + 1 WHERE (id, tenant_id) = (%s, %s)"
            start = "INSERT INTO mt_streams (id, tenant_id, type, version) VALUES (%s, %s, %s, 1) RETURNING 1"
            found = connection.execute(f"{bump} RETURNING version", (id, tenant)).fetchone()
            [version] = found or connection.execute(start, (id, tenant, of)).fetchone()
            row |= {"version": version, "type": type, "data": data, "tenant_id": tenant, **more}
            marks = ", ".join(["%s"] * len(row))
            connection.execute(f"INSERT INTO mt_events ({', '.join(row)}) VALUES ({marks})", [*row.values()])

    def compact(self, id, into="Account"):
        """Overwrite a stream's last event with a snapshot, and delete those before it."""
        last = "(SELECT version FROM mt_streams WHERE id = stream_id)"
        execute(self.url, f"DELETE FROM mt_events WHERE stream_id = %s AND version < {last}", [id])
        snapshot = "type = %s, data = '{\"Snapshot\": {}}', timestamp = now(), id = gen_random_uuid()"
        execute(self.url, f"UPDATE mt_events SET {snapshot} WHERE stream_id = %s", [f"Compacted<{into}>", id])
