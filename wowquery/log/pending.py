"""Turns an appended or imported commit into a `PendingCommit`, with the checks that need no aggregate.

Also here is the check for an append that leaves out its tenant although the model has named tenants.
"""

from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

from msgspec import UNSET, Struct

from wowquery.errors import DecodeFailed, InvalidCommit, WowError
from wowquery.model.aggregate import AggregateType
from wowquery.model.codec.events import EncodedEvents, EventCodec, undecoded_event_json
from wowquery.model.codec.values import Encoded
from wowquery.model.commits import AggregateKey, Commit
from wowquery.model.identifiers import DEFAULT_TENANT, NOBODY, identifier
from wowquery.model.schema.keys import epoch_millis
from wowquery.model.source import RawEvent
from wowquery.stores.roles import Log

_VALID_TIMES = range(
    epoch_millis(datetime.min.replace(tzinfo=UTC)), epoch_millis(datetime.max.replace(tzinfo=UTC)) + 1
)


class PendingCommit(Struct):
    """A commit that is checked and encoded, and has yet to be folded and stored.

    An owner or space of `None` keeps the aggregate's, and an empty one takes it away. A time of `None` takes
    the clock's.
    """

    key: AggregateKey
    events: EncodedEvents
    owner: str | None
    space: str | None
    expected_version: int | None
    time: int | None
    request_id: str | None
    operator: str | None
    omits_tenant: bool = False
    """The caller gave no tenant and the settings fix none, so it fell to the default one."""
    is_new_request: bool = False
    """The caller has just found that the log does not have its request id."""


def pending_from_append(
    model: AggregateType[Any], fixed_tenant: str | None, max_size: int, commit: Commit
) -> PendingCommit:
    """Check and encode a commit that a caller appends. `InvalidCommit` names the argument at fault."""
    if not isinstance(commit, Commit):
        raise InvalidCommit(f"expected a Commit, not {type(commit).__name__}")
    if not isinstance(commit.events, (list, Sequence)) or not commit.events:
        raise InvalidCommit.at("events", "invalid-value", "give a list of one event or more")
    expected = commit.expected_version
    if expected is not None and (type(expected) is not int or expected < 0):
        raise InvalidCommit.at("expected_version", "invalid-value", f"{expected!r} is not 0 or a version")
    return PendingCommit(
        aggregate_key(model, fixed_tenant, commit.id, commit.tenant),
        model.event_codec.encode(commit.events, max_size=max_size),
        _owner_or_space(commit.owner, "owner"),
        _owner_or_space(commit.space, "space"),
        expected,
        None if commit.time is None else _milliseconds(commit.time),
        None if commit.request_id is None else identifier(commit.request_id, "request_id"),
        None if commit.operator is None else identifier(commit.operator, "operator"),
        commit.tenant is UNSET and fixed_tenant is None,
    )


def pending_from_source(model: AggregateType[Any], key: AggregateKey, commit: Commit) -> PendingCommit:
    """Encode a commit from a source. It has already happened, so its values are checked leniently."""
    return PendingCommit(
        key,
        _imported_events(model.event_codec, commit.events),
        _imported_owner_or_space(commit.owner, "owner"),
        _imported_owner_or_space(commit.space, "space"),
        None,
        None if commit.time is None else _milliseconds(commit.time),
        None if commit.request_id is None else identifier(commit.request_id, "request_id"),
        None if commit.operator is None else identifier(commit.operator, "operator"),
    )


def scope_after(kept: str | None, given: str | None) -> str | None:
    """An aggregate's owner or space after a commit. `given` is in the form that `PendingCommit` has."""
    return kept if given is None else given or None


def undecodable_events(codec: EventCodec, stored: bytes) -> EncodedEvents:
    """Events that are stored as they are, though `codec` cannot decode them. Reading them raises why."""
    return EncodedEvents(b"[]", [], [Encoded(stored, None, 0, lambda _: codec.decode(stored))], stored)


def aggregate_key(
    model: AggregateType[Any], fixed_tenant: str | None, id: object, tenant: object
) -> AggregateKey:
    """The key for a caller's id and tenant. A tenant that is left out is the fixed or the default one."""
    name = (fixed_tenant or DEFAULT_TENANT) if tenant is UNSET else identifier(tenant, "tenant")
    if fixed_tenant is not None and name != fixed_tenant:
        setting = f'wow.aggregates."{model.name}".tenant'
        raise InvalidCommit.at(
            "tenant", "invalid-value", f"{name!r} is not {fixed_tenant!r}, which {setting} fixes"
        )
    return name, identifier(id, "id")


def commit_note(model: str, id: object) -> str:
    """The note for an error that says which of several commits it is about."""
    return f"It is about the commit of {model} {id!r}."


def _imported_events(codec: EventCodec, events: Sequence[object]) -> EncodedEvents:
    """Encode a source's events. A `RawEvent` that cannot be read is kept as the source gave it."""
    if type(events) is not list or RawEvent not in map(type, events):
        return codec.encode(events, lenient=True)
    if len(events) > 1:
        parts = (_imported_events(codec, [each]) for each in events)
        stored = b"[%b]" % b",".join((it.stored or it.json)[1:-1] for it in parts)
    else:
        raw: RawEvent = events[0]
        if raw.read is not None:
            # If this fails, the event is kept raw, and the codec tells whoever reads it what is wrong.
            with suppress(Exception):
                return codec.encode([raw.read(raw.name, raw.body)], lenient=True)
        stored = undecoded_event_json(raw.name, raw.revision, raw.body)
    try:
        return codec.decode(stored)
    except DecodeFailed:
        return undecodable_events(codec, stored)


def _owner_or_space(value: object, what: str) -> str | None:
    """In the form that `PendingCommit` has: `None` if it was left out, and empty if it is taken away."""
    if value is UNSET:
        return None
    return "" if value is NOBODY else identifier(value, what)


def _imported_owner_or_space(value: object, what: str) -> str | None:
    """The same for a source's, which also takes one away with `None` or an empty text."""
    return _owner_or_space(NOBODY if value is None or value == "" else value, what)


def _milliseconds(time: object) -> int:
    if not isinstance(time, datetime):
        raise InvalidCommit.at("time", "invalid-value", f"give a datetime, not {type(time).__name__}")
    if (millis := epoch_millis(time)) not in _VALID_TIMES:
        raise InvalidCommit.at("time", "invalid-value", f"{time} is outside the years 1 to 9999 in UTC")
    return millis


class NamedTenantCheck:
    """Knows whether a log has aggregates in a named tenant, which is any but the default one.

    If so, a call without `tenant=` is refused: it has probably forgotten it, and would reach the wrong
    aggregate.
    """

    def __init__(self, model: str, log: Log) -> None:
        self._log = log
        self._model = model
        self._default_only_at = 0
        """A position at which the log had no named tenant, so that such a model seldom asks its store."""

    async def has_named_tenant(self, head: int) -> bool:
        """Whether the log, whose position is now `head`, has a named tenant."""
        if head != self._default_only_at:
            if await self._log.has_named_tenant():
                return True
            self._default_only_at = head
        return False

    def note_default_tenant_only(self, since: int, head: int) -> None:
        """Note that the commits between two positions are all in the default tenant."""
        if since == self._default_only_at:
            self._default_only_at = head

    def missing_tenant_error(self, error: type[WowError]) -> WowError:
        """The error, of the given class, for a call that leaves out its tenant."""
        return error.at(
            "tenant",
            "tenant-required",
            f"is left out, but {self._model} has named tenants: "
            f'give the aggregate\'s tenant, or "{DEFAULT_TENANT}" for the default one',
        )
