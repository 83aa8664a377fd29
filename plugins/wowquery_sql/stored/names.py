"""Makes names for tables, columns and indexes that no server cuts short or confuses by case."""

import re
import secrets

from wowquery.spi.store import Generation
from wowquery.stores.shared.encoding import short_digest

LONGEST = 63
LONGEST_PREFIX = 40
DIGEST_LENGTH = len(short_digest(""))


def role_of(generation: Generation) -> str:
    """What the generation's table of records is named for."""
    return "snapshots" if generation.schema.kind == "snapshot" else "events"


def table_name(prefix: str, model: str, role: str, generation_id: str = "") -> str:
    """The name of a model's table of commits, or of one of a generation's tables."""
    return _readable(f"{prefix}{model}_{role}", short_digest(prefix, model, role, generation_id))


def generation_tables(prefix: str, model: str, generation_id: str) -> list[str]:
    """The names of all the tables that a generation may have, in the order in which an append locks them."""
    snapshots, history, events = (
        table_name(prefix, model, role, generation_id) for role in ("snapshots", "history", "events")
    )
    return [snapshots, history, claims_table(prefix, history), events]


def claims_table(prefix: str, history_table: str) -> str:
    """The name of a generation's table of claims. It ends as that of its history snapshots does."""
    return f"{prefix}claims_{history_table[-DIGEST_LENGTH:]}"


def listed_tables(prefix: str, records_table: str, history_table: str | None) -> list[str]:
    """The names of the tables that a generation may have, from the two that its checkpoint's row names."""
    if history_table is None:
        return [records_table]
    return [records_table, history_table, claims_table(prefix, history_table)]


def column_name(steps: tuple[str, ...]) -> str:
    """The name of the column for a field's key."""
    if len(steps) == 1 and steps[0] != "state":
        return re.sub("[A-Z]", r"_\g<0>", steps[0]).lower()
    # It leaves room for a suffix.
    return _readable("_".join(steps)[:40], short_digest(*steps))


def index_name(prefix: str, digest: str) -> str:
    """A new name for an index, which ends with the digest of its definition.

    It is partly random: a promoted table keeps its indexes' names, and the next staged one needs its own.
    """
    return f"{prefix}{secrets.token_hex(5)}_{digest}"


def _readable(words: str, unique: str) -> str:
    return f"{re.sub('[^a-z0-9_]', '_', words.lower())[: LONGEST - len(unique) - 1]}_{unique}"
