"""Checks a commit as far as that can be done without its aggregate.

Notices a forgotten `tenant=`, which would reach another aggregate than the one that was meant.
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
from wowquery.model.commits import AggregateKey, Commit, Committed
from wowquery.model.identifiers import DEFAULT_TENANT, identifier
from wowquery.model.schema.keys import epoch_millis
from wowquery.model.source import RawEvent
from wowquery.stores.roles import Log

_TIMES = range(
    epoch_millis(datetime.min.replace(tzinfo=UTC)), epoch_millis(datetime.max.replace(tzinfo=UTC)) + 1
)


class PendingCommit(Struct):
    """A commit that has yet to be folded and stored.

    `None` for an owner or a space keeps the aggregate's, and for a time takes the clock's.
    An empty owner or space takes the aggregate's away.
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
    """It is in the default tenant only because nothing named another."""


def checked(
    model: AggregateType[Any], fixed_tenant: str | None, max_size: int, commit: Commit
) -> PendingCommit:
    if not isinstance(commit, Commit):
        raise InvalidCommit(f"expected a Commit, not {type(commit).__name__}")
    if not isinstance(commit.events, Sequence) or not commit.events:
        raise InvalidCommit.at("events", "invalid-value", "give a list of one event or more")
    expected = commit.expected_version
    if expected is not None and (type(expected) is not int or expected < 0):
        raise InvalidCommit.at("expected_version", "invalid-value", f"{expected!r} is not 0 or a version")
    return PendingCommit(
        aggregate_key(model, fixed_tenant, commit.id, commit.tenant),
        model.event_codec.encode(commit.events, max_size=max_size),
        None if commit.owner is UNSET else identifier(commit.owner, "owner"),
        None if commit.space is UNSET else identifier(commit.space, "space"),
        expected,
        None if commit.time is None else _milliseconds(commit.time),
        None if commit.request_id is None else identifier(commit.request_id, "request_id"),
        None if commit.operator is None else identifier(commit.operator, "operator"),
        commit.tenant is UNSET and fixed_tenant is None,
    )


def imported(model: AggregateType[Any], key: AggregateKey, commit: Committed) -> PendingCommit:
    """A commit from another log has happened, so its values are held leniently."""
    return PendingCommit(
        key,
        _imported_events(model.event_codec, commit.events),
        _holder(commit.owner, "owner"),
        _holder(commit.space, "space"),
        None,
        None if commit.time is None else _milliseconds(commit.time),
        None if commit.request_id is None else identifier(commit.request_id, "request_id"),
        None if commit.operator is None else identifier(commit.operator, "operator"),
    )


def undecodable_events(codec: EventCodec, stored: bytes) -> EncodedEvents:
    """A commit's events that are stored though `codec` cannot read them. Reading them raises why."""
    return EncodedEvents(b"[]", [], [Encoded(stored, None, 0, lambda _: codec.decode(stored))], stored)


def aggregate_key(
    model: AggregateType[Any], fixed_tenant: str | None, id: object, tenant: object
) -> AggregateKey:
    name = (fixed_tenant or DEFAULT_TENANT) if tenant is UNSET else identifier(tenant, "tenant")
    if fixed_tenant is not None and name != fixed_tenant:
        setting = f'wow.aggregates."{model.name}".tenant'
        raise InvalidCommit.at(
            "tenant", "invalid-value", f"{name!r} is not {fixed_tenant!r}, which {setting} fixes"
        )
    return name, identifier(id, "id")


def _imported_events(codec: EventCodec, events: Sequence[object]) -> EncodedEvents:
    if not (type(events) is list and len(events) == 1 and isinstance(raw := events[0], RawEvent)):
        return codec.encode(events, lenient=True)
    if raw.read is not None:
        # The codec says what is wrong, to whoever reads the commit.
        with suppress(Exception):
            return codec.encode([raw.read(raw.name, raw.body)], lenient=True)
    stored = undecoded_event_json(raw.name, raw.revision, raw.body)
    try:
        return codec.decode(stored)
    except DecodeFailed:
        return undecodable_events(codec, stored)


def _holder(value: object, what: str) -> str | None:
    if value is UNSET:
        return None
    return "" if value is None or value == "" else identifier(value, what)


def _milliseconds(time: object) -> int:
    if not isinstance(time, datetime):
        raise InvalidCommit.at("time", "invalid-value", f"give a datetime, not {type(time).__name__}")
    if (millis := epoch_millis(time)) not in _TIMES:
        raise InvalidCommit.at("time", "invalid-value", f"{time} is outside the years 1 to 9999 in UTC")
    return millis


class Tenancy:
    """Knows whether a type has aggregates in a named tenant: any but the default one."""

    def __init__(self, model: str, log: Log) -> None:
        self._log = log
        self._model = model
        self._none_at = 0
        """A position at which the log had none, so that a type without tenants seldom asks its store."""

    async def has_named(self, head: int) -> bool:
        if head != self._none_at:
            if await self._log.has_named_tenant():
                return True
            self._none_at = head
        return False

    def none_added(self, since: int, head: int) -> None:
        """Note that the commits between two positions are all in the default tenant."""
        if since == self._none_at:
            self._none_at = head

    def refusal(self, error: type[WowError]) -> WowError:
        return error.at(
            "tenant",
            "tenant-required",
            f"is left out, but {self._model} has named tenants: "
            f'give the aggregate\'s tenant, or "{DEFAULT_TENANT}" for the default one',
        )
