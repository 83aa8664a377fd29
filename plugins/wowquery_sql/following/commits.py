"""Makes the commits that the follower imports out of a table's rows.

What a row means is said by the application's `commit` function, or else by `NamedColumns`. `RowCommits` asks
either, and completes the answer.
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
_MEMBERS = (
    "id",
    "events",
    "version",
    "time",
    "tenant",
    "former_tenant",
    "owner",
    "space",
    "request_id",
    "operator",
)


class BadRow(Exception):
    """Says why a row cannot be imported, in words that quote none of an event's fields."""


class NamedColumns:
    """Reads a row by the columns that a source names. `columns` has them by the keywords that name them."""

    def __init__(self, columns: Mapping[str, str], first_version: int) -> None:
        self._columns = columns
        self._first_version = first_version

    def members(self, row: TableRow) -> dict[str, Any]:
        """The members of the row's commit, by their names."""
        given = {keyword: row[column] for keyword, column in self._columns.items()}
        revision = given.pop("revision", UNSET)
        event = JsonEvent(
            str(given.pop("name")),
            _body_of(given.pop("body")),
            None if revision is UNSET else 1 if revision is None else revision,
        )
        if "version" in given:
            if type(given["version"]) is not int or given["version"] < self._first_version:
                raise BadRow(f"versions are whole numbers from first_version, {self._first_version}")
            given["version"] += 1 - self._first_version
        if given.get("time", UNSET) is None:
            raise BadRow("its time is null")
        given["events"] = [event]
        return given

    def describe(self, row: TableRow) -> str:
        """What an error says of a row beside its position."""
        name, id, version = (row.get(self._columns.get(it, "")) for it in ("name", "id", "version"))
        return f" ({name}, id {str(id)!r}{f', version {version!r}' if 'version' in self._columns else ''})"


class RowCommits:
    """Turns rows into the commits that one model's importer takes."""

    def __init__(
        self,
        function: RowFunction | NamedColumns,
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
            if isinstance(self._function, NamedColumns):
                return self._commit_of(self._function.members(row))
            given = self._function(row)
            if isinstance(given, list | tuple):
                return [self._completed(each) for each in given]
            return None if given is None else self._completed(given)
        except BadRow as error:
            raise self._failed(row, number, str(error)) from None
        except NoSuchColumn as error:
            # The name is not quoted, since the function may have taken it from a value.
            reason = f"commit asked for a column that is none of {', '.join(row)}"
            raise self._failed(row, number, reason) from redacted(error)
        except Exception as error:
            raise self._failed(row, number, f"commit raised {type(error).__name__}") from redacted(error)

    def _completed(self, commit: Any) -> Commit[Any]:
        if not isinstance(commit, Commit):
            raise BadRow(f"commit returned a {type(commit).__name__}: return a Commit, or None")
        if not isinstance(commit.events, list | tuple):
            raise BadRow(f"its events are a {type(commit.events).__name__}: give a list")
        return self._commit_of({name: getattr(commit, name) for name in _MEMBERS if hasattr(commit, name)})

    def _commit_of(self, members: dict[str, Any]) -> Commit[Any]:
        for name, value in members.items():
            if name == "time":
                members[name] = self._time(value)
            elif type(value) is bytes:
                members[name] = as_uuid(value) or value
            elif value == "" and name in ("request_id", "operator"):
                members[name] = None
        try:
            members["id"] = identifier(members["id"], "id")
            if members.get("tenant", UNSET) is not UNSET:
                members["tenant"] = identifier(members["tenant"], "tenant")
        except InvalidCommit as error:
            raise BadRow(str(error)) from None
        members["events"] = [self._raw(it) if type(it) is JsonEvent else it for it in members["events"]]
        return Rescoped(**members)

    def _raw(self, event: JsonEvent) -> RawEvent:
        name, body, revision = event.name, event.body, event.revision
        if not isinstance(name, str):
            raise BadRow(f"its event's name is a {type(name).__name__}: give text")
        if not isinstance(body, bytes):
            body = body.encode() if isinstance(body, str) else b"{}" if body is None else encode_json(body)
        if revision is None:
            return RawEvent(name, None, body, None if name in self._ignored else self._decode)
        if self._has_decode:
            raise BadRow("decode gets no revision: give decode or a revision")
        if type(revision) is not int or revision < 1:
            raise BadRow("its revision is not valid: give a whole number from 1, or null")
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
            raise BadRow(f"its time is neither ISO 8601 nor epoch {self._time_unit}") from None

    def _failed(self, row: TableRow, number: int, reason: str) -> DecodeFailed:
        more = self._function.describe(row) if isinstance(self._function, NamedColumns) else ""
        return DecodeFailed(f"row {number} of {self._table}{more}: {reason}")


def _body_of(value: object) -> str | bytes | None:
    return value if value is None or isinstance(value, str | bytes) else str(value)
