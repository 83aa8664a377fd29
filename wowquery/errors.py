"""The errors that wowquery raises to applications, each with a stable code and an HTTP status.

All are kinds of `WowError`. One that is about bad input lists each fault as a `Violation`.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from difflib import get_close_matches
from typing import Any, ClassVar, Self


@dataclass(frozen=True)
class Violation:
    """One fault in an input.

    `path` says where it is, `code` is its stable kind, such as `unknown-field`, and `message` says what to do
    about it.
    """

    path: str
    code: str
    message: str

    def __str__(self) -> str:
        return f"{self.path}: {self.message}" if self.path else self.message


def nearest(name: str, known: Iterable[str], likeness: float = 0.6) -> str | None:
    """The known name to suggest for a mistyped one, ignoring case.

    `likeness` runs from 0, which takes any name, to 1. The result is `None` if no name is that alike.
    """
    lowered = {each.lower(): each for each in known}
    # Cut, because a caller may send a name of any length, and comparing takes quadratic time.
    found = get_close_matches(name[:100].lower(), lowered, 1, likeness)
    return lowered[found[0]] if found else None


class WowError(Exception):
    """The base of all of wowquery's errors.

    `code` is stable, and `status` is its HTTP status. For bad input, `violations` has each fault that was
    found.
    """

    code: ClassVar[str] = "wow.error"
    status: ClassVar[int] = 500
    stored: int | None = None
    """From `append_all`: how many commits, from the first on, are known to be in the log."""
    reason: str | None = None
    """From `append_all`: why it stopped, which is the message without the count."""

    def __init__(self, message: str = "", violations: Iterable[Violation] = ()) -> None:
        self.violations = tuple(violations)
        super().__init__(message or "; ".join(map(str, self.violations)))

    @classmethod
    def at(cls, path: str, code: str, message: str) -> Self:
        """Make the error for a single violation."""
        return cls(violations=[Violation(path, code, message)])

    def __reduce__(self) -> tuple[Any, ...]:
        # The default calls the constructor with the message alone, which loses the subclasses' fields.
        return Exception.__new__, (type(self), *self.args), self.__dict__


class SettingsError(WowError):
    """Raised when the settings cannot be read, or hold an unknown key or a value that is not allowed."""

    code = "wow.settings.invalid"


class ModelError(WowError):
    """Raised when a model is declared wrongly, or a start is refused as its code does not fit its store.

    A workflow that breaks the rules for its code raises it too.
    """

    code = "wow.model.invalid"


class PlaneClosed(WowError):
    """Raised by a call on a plane that is not open, or that closes while the call waits."""

    code, status = "wow.plane.closed", 503


class InvalidCommit(WowError):
    """Raised when a commit is refused for what it holds, and so is not stored.

    An id, an event or the new state cannot be stored, or `evolve` failed.
    """

    code, status = "wow.commit.invalid", 400


class VersionConflict(WowError):
    """Raised when an aggregate is not at the `expected_version`, or a run is started a second time.

    `version` is the aggregate's current one, which is 0 if it does not exist.
    """

    code, status = "wow.commit.version-conflict", 409

    def __init__(self, message: str = "", violations: Iterable[Violation] = (), *, version: int = 0) -> None:
        super().__init__(message, violations)
        self.version = version


class NotUnique(WowError):
    """Raised when a commit would give an aggregate a `Unique` value that another in its tenant has.

    `violations` has each of the constraint's paths. The value is never named, as it may be sensitive.
    """

    code, status = "wow.commit.not-unique", 409


class RequestConflict(WowError):
    """Raised when a `request_id` is used again on an aggregate, with other events."""

    code, status = "wow.commit.request-conflict", 409


class MalformedQuery(WowError):
    """Raised when what was given is not a query at all, whatever the model."""

    code, status = "wow.query.malformed", 400


class InvalidQuery(WowError):
    """Raised when a well-formed query does not fit the model, the budget or what the store can do.

    Wrong arguments for a named query raise it too.
    """

    code, status = "wow.query.invalid", 400


class TooManyGroups(WowError):
    """Raised when an aggregation has more groups than it may return."""

    code, status = "wow.query.too-many-groups", 400


class MalformedRequest(WowError):
    """Raised when something other than the query is not valid, such as a header or a `Caller`."""

    code, status = "wow.request.malformed", 400


class Unauthenticated(WowError):
    """Raised when a read has no caller, or its token is missing or not valid."""

    code, status = "wow.auth.unauthenticated", 401


class Forbidden(WowError):
    """Raised when the caller may not do what it asked. A model's `policy` raises it to refuse a caller."""

    code, status = "wow.auth.forbidden", 403


class NotFound(WowError):
    """Raised when what was asked for is missing, or is hidden from the caller.

    It is raised itself when a `single` query matches nothing, and for an unknown route, catalog or entry.
    Catching it also catches `AggregateNotFound`, `DatasetNotFound` and `UnknownQuery`.
    """

    code, status = "wow.query.not-found", 404


class AggregateNotFound(NotFound):
    """Raised when an aggregate, a run or an aggregate type is missing, or is hidden from the caller."""

    code, status = "wow.aggregate.not-found", 404


class DatasetNotFound(NotFound):
    """Raised when the plane serves no dataset of that name."""

    code, status = "wow.query.dataset-not-found", 404


class MinVersionNotReached(WowError):
    """Raised when an aggregate does not reach the version that a read asked for in time.

    `version` is the aggregate's current one.
    """

    code, status = "wow.query.min-version-not-reached", 409

    def __init__(self, message: str, version: int) -> None:
        super().__init__(message)
        self.version = version


class NotCaughtUp(WowError):
    """Raised when a call needs commits that have not been applied.

    A strong read ran out of time, a follower has stopped, or an aggregate is set aside.
    """

    code, status = "wow.query.not-caught-up", 409


class UnknownQuery(NotFound):
    """Raised when a model has no named query of that name. `known` names those that it has."""

    code, status = "wow.query.unknown-query", 404

    def __init__(self, message: str, known: tuple[str, ...]) -> None:
        super().__init__(message)
        self.known = known


class Rejected(WowError):
    """Raised when a workflow's run is closed, by a signal or by a named query that was asked with `reject`.

    `run_status` is `completed` or `failed`, or for a run in Temporal any other way in which it can end.
    """

    code, status = "wow.query.rejected", 409

    def __init__(self, message: str, run_status: str) -> None:
        super().__init__(message)
        self.run_status = run_status


class HandlerFailed(WowError):
    """Raised when a named query's handler fails.

    It raised, used a plane or a sensitive value, or returned what its return type does not allow.
    """

    code = "wow.query.handler-failed"


class Busy(WowError):
    """Raised when a read is turned away under load, as when no permit or thread came free in time."""

    code, status = "wow.query.busy", 429


class QueryFailed(WowError):
    """Raised when a read fails unexpectedly, as when a `policy` raises. `__cause__` has the reason."""

    code = "wow.query.failed"


class DecodeFailed(WowError):
    """Raised when a stored event, a record or a reply does not fit the type that it is read as."""

    code = "wow.decode.failed"


class StorageFailed(WowError):
    """Raised when a store was reached and refused, or holds something that this version cannot use."""

    code = "wow.storage.failed"


class StorageUnavailable(WowError):
    """Raised when a store cannot be reached, or does not take a write in time.

    The call can be tried again. Nothing was stored, unless the error is an `OutcomeUnknown`.
    """

    code, status = "wow.storage.unavailable", 503


class OutcomeUnknown(StorageUnavailable):
    """Raised when the store was lost or time ran out during a write, which may or may not be stored.

    Repeat the append with its `request_id` or `expected_version`, and it cannot be stored twice.
    """


class QueryTimeout(WowError):
    """Raised when a query, or a named query's handler, runs past its timeout."""

    code, status = "wow.query.timeout", 504


class InvalidEntry(WowError):
    """Raised when the file of a catalog's entry cannot be used."""

    code = "wow.catalog.invalid-entry"


class EntryChanged(WowError):
    """Raised when a catalog's entry does not have the kind, type or placeholders that its task expects."""

    code, status = "wow.catalog.entry-changed", 409


@dataclass(frozen=True)
class FailedEntity:
    """One entity for which a catalog's entry failed, with the error. `RunFailed.failures` holds these."""

    index: int
    """Its position among the entities of the run, from 0."""
    entity: Mapping[str, Any] = field(repr=False)
    error: WowError


class RunFailed(WowError):
    """Raised when a catalog's entry failed for some of the entities that it was run with.

    `failures` has each of them. `applied` counts the writes, which are not rolled back. `sequel` ends the
    message, to say how to go on.
    """

    code, status = "wow.catalog.run-failed", 400
    _MOST_NAMED = 20

    def __init__(self, entry: str, failures: Sequence[FailedEntity], applied: int, sequel: str = "") -> None:
        faults = [
            Violation(
                f"entities[{it.index}]",
                next((v.code for v in it.error.violations), it.error.code),
                str(it.error),
            )
            for it in failures
        ]
        named = "; ".join(map(str, faults[: self._MOST_NAMED])) + "; ..." * (len(faults) > self._MOST_NAMED)
        entities = "1 entity" if len(faults) == 1 else f"{len(faults)} entities"
        writes = "1 write was" if applied == 1 else f"{applied} writes were"
        message = f"{entry} failed for {entities}, and {writes} applied: {named}"
        super().__init__(f"{message}. {sequel}" if sequel else message, faults)
        self.failures = tuple(failures)
        self.applied = applied
        self.sequel = sequel
