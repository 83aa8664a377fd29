"""Makes the commits that the follower imports out of a table's rows.

A *row function* says what a row means. It is the application's `commit`, or else a `ColumnCommit`, which goes
by the names of columns. `RowCommits` calls either, and completes what it returns.
"""

from collections.abc import Callable, Mapping, Sequence
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import Any, TypeAlias

from msgspec import UNSET

from wowquery import AggregateType, Commit, DecodeFailed, InvalidCommit, Rescoped
from wowquery.model.codec.exact import encode_json
from wowquery.model.identifiers import identifier
from wowquery.model.markers import EpochUnit
from wowquery.model.schema.keys import NANOSECONDS_IN
from wowquery.model.source import RawEvent
from wowquery.model.uuids import as_uuid
from wowquery.model.value_errors import redacted
from wowquery_sql.following.rows import JsonEvent, NoSuchColumn, TableRow

RowFunction: TypeAlias = Callable[[TableRow], Commit[Any] | Sequence[Commit[Any]] | None]
"""Says what a row means: a commit, several, or `None` if it is not this model's."""

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


class _BadRow(Exception):
    """Says why a row cannot be imported, in words that quote none of an event's fields."""


class ColumnCommit:
    """The row function of a source that names columns. `columns` has them by the keywords that name them."""

    def __init__(self, columns: Mapping[str, str], first_version: int) -> None:
        self._columns = columns
        self._first_version = first_version

    def __call__(self, row: TableRow) -> Commit[Any]:
        given = {keyword: row[column] for keyword, column in self._columns.items()}
        revision = given.pop("revision", UNSET)
        event = JsonEvent(
            str(given.pop("name")),
            _body_of(given.pop("body")),
            None if revision is UNSET else 1 if revision is None else revision,
        )
        if "version" in given:
            if type(given["version"]) is not int or given["version"] < self._first_version:
                raise _BadRow(f"versions are whole numbers from first_version, {self._first_version}")
            given["version"] += 1 - self._first_version
        if given.get("time", UNSET) is None:
            raise _BadRow("its time is null")
        return Rescoped(events=[event], **given)

    def describe(self, row: TableRow) -> str:
        """What an error says of a row beside its position."""
        name, id, version = (row.get(self._columns.get(it, "")) for it in ("name", "id", "version"))
        return f" ({name}, id {str(id)!r}{f', version {version!r}' if 'version' in self._columns else ''})"


class RowCommits:
    """Calls a row function for one model, and turns what it returns into what the importer takes."""

    def __init__(
        self,
        function: RowFunction,
        model: AggregateType[Any],
        table: str,
        decode: Callable[[str, bytes], object] | None,
        time_unit: EpochUnit,
    ) -> None:
        self._function = function
        self._table = table
        self._time_unit = time_unit
        self._has_decode = decode is not None
        self._decode = decode or model.event_codec.from_json
        self._ignored = {prefix + name for name in model.ignore_events for prefix in ("", f"{model.name}.")}
        self._revisions = {each.cls: each.history.revision for each in model.events.classes}

    def of(self, row: TableRow, number: int) -> Commit[Any] | list[Commit[Any]] | None:
        """The commits of a row. `DecodeFailed` names the row by its `number`, and quotes no body."""
        try:
            given = self._function(row)
            if isinstance(given, list | tuple):
                return [self._completed(each) for each in given]
            return None if given is None else self._completed(given)
        except _BadRow as error:
            raise self._failed(row, number, str(error)) from None
        except NoSuchColumn as error:
            # The name is not quoted, since the function may have taken it from a value.
            reason = f"commit asked for a column that is none of {', '.join(row)}"
            raise self._failed(row, number, reason) from redacted(error)
        except Exception as error:
            raise self._failed(row, number, f"commit raised {type(error).__name__}") from redacted(error)

    def _completed(self, commit: Any) -> Commit[Any]:
        if not isinstance(commit, Commit):
            raise _BadRow(f"commit returned a {type(commit).__name__}: return a Commit, or None")
        if not isinstance(commit.events, list | tuple):
            raise _BadRow(f"its events are a {type(commit.events).__name__}: give a list")
        try:
            id = identifier(_unless_bytes(commit.id), "id")
            tenant = (
                commit.tenant
                if commit.tenant is UNSET
                else identifier(_unless_bytes(commit.tenant), "tenant")
            )
        except InvalidCommit as error:
            raise _BadRow(str(error)) from None
        return Rescoped(
            id,
            [self._raw(each) if type(each) is JsonEvent else each for each in commit.events],
            version=getattr(commit, "version", UNSET),
            time=self._time(commit.time),
            tenant=tenant,
            former_tenant=_unless_bytes(getattr(commit, "former_tenant", UNSET)),
            owner=_unless_bytes(commit.owner),
            space=_unless_bytes(commit.space),
            request_id=None if commit.request_id == "" else _unless_bytes(commit.request_id),
            operator=None if commit.operator == "" else _unless_bytes(commit.operator),
        )

    def _raw(self, event: JsonEvent) -> RawEvent:
        name, body, revision = event.name, event.body, event.revision
        if not isinstance(name, str):
            raise _BadRow(f"its event's name is a {type(name).__name__}: give text")
        if not isinstance(body, bytes):
            body = body.encode() if isinstance(body, str) else b"{}" if body is None else encode_json(body)
        if revision is None:
            return RawEvent(name, None, body, None if name in self._ignored else self._decode)
        if self._has_decode:
            raise _BadRow("decode gets no revision: give decode or a revision")
        if type(revision) is not int or revision < 1:
            raise _BadRow("its revision is not valid: give a whole number from 1, or null")
        return RawEvent(name, revision, body, partial(self._decode_current, revision))

    def _decode_current(self, revision: int, name: str, body: bytes) -> object:
        """Decode an event if it is of its class's revision. Another may fit too, and mean something else."""
        event = self._decode(name, body)
        if self._revisions[type(event)] != revision:
            raise DecodeFailed(f"{name} is of revision {revision}")
        return event

    def _time(self, time: Any) -> datetime | None:
        if time is None or isinstance(time, datetime):
            return time
        try:
            if isinstance(time, str):
                return datetime.fromisoformat(time)
            return _EPOCH + timedelta(microseconds=int(time * NANOSECONDS_IN[self._time_unit] // 1000))
        except (ValueError, TypeError, OverflowError):
            raise _BadRow(f"its time is neither ISO 8601 nor epoch {self._time_unit}") from None

    def _failed(self, row: TableRow, number: int, reason: str) -> DecodeFailed:
        more = self._function.describe(row) if isinstance(self._function, ColumnCommit) else ""
        return DecodeFailed(f"row {number} of {self._table}{more}: {reason}")


def _body_of(value: object) -> str | bytes | None:
    return value if value is None or isinstance(value, str | bytes) else str(value)


def _unless_bytes(value: Any) -> Any:
    """An identifier, with 16 bytes taken for a UUID."""
    return (as_uuid(value) or value) if type(value) is bytes else value
