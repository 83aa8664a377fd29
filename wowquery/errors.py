"""Every error that wowquery raises, and what their messages are made of."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from difflib import get_close_matches
from typing import Any, ClassVar, Self


@dataclass(frozen=True)
class Violation:
    """One fault in an input: where it is, its kind, and what to do about it."""

    path: str
    code: str
    message: str

    def __str__(self) -> str:
        return f"{self.path}: {self.message}" if self.path else self.message


def nearest(name: str, known: Iterable[str], likeness: float = 0.6) -> str | None:
    """The known name to suggest for a mistyped one, whatever its case. A likeness of 0 takes any."""
    lowered = {each.lower(): each for each in known}
    # Cut, because a caller may send a name of any length, and comparing takes quadratic time.
    found = get_close_matches(name[:100].lower(), lowered, 1, likeness)
    return lowered[found[0]] if found else None


class WowError(Exception):
    """The root of all errors. `code` is stable, and `status` is its HTTP status."""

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
        """The error for a single violation."""
        return cls(violations=[Violation(path, code, message)])

    def __reduce__(self) -> tuple[Any, ...]:
        # The default calls the constructor with the message alone, which loses the subclasses' fields.
        return Exception.__new__, (type(self), *self.args), self.__dict__


class SettingsError(WowError):
    code = "wow.settings.invalid"


class ModelError(WowError):
    code = "wow.model.invalid"


class PlaneClosed(WowError):
    code, status = "wow.plane.closed", 503


class InvalidCommit(WowError):
    code, status = "wow.commit.invalid", 400


class VersionConflict(WowError):
    code, status = "wow.commit.version-conflict", 409


class RequestConflict(WowError):
    code, status = "wow.commit.request-conflict", 409


class MalformedQuery(WowError):
    code, status = "wow.query.malformed", 400


class InvalidQuery(WowError):
    code, status = "wow.query.invalid", 400


class TooManyGroups(WowError):
    code, status = "wow.query.too-many-groups", 400


class MalformedRequest(WowError):
    code, status = "wow.request.malformed", 400


class Unauthenticated(WowError):
    code, status = "wow.auth.unauthenticated", 401


class Forbidden(WowError):
    code, status = "wow.auth.forbidden", 403


class NotFound(WowError):
    code, status = "wow.query.not-found", 404


class AggregateNotFound(WowError):
    code, status = "wow.aggregate.not-found", 404


class DatasetNotFound(WowError):
    code, status = "wow.query.dataset-not-found", 404


class MinVersionNotReached(WowError):
    """`version` is the aggregate's current one."""

    code, status = "wow.query.min-version-not-reached", 409

    def __init__(self, message: str, version: int) -> None:
        super().__init__(message)
        self.version = version


class NotCaughtUp(WowError):
    code, status = "wow.query.not-caught-up", 409


class UnknownQuery(WowError):
    """`known` names the queries that there are."""

    code, status = "wow.query.unknown-query", 404

    def __init__(self, message: str, known: tuple[str, ...]) -> None:
        super().__init__(message)
        self.known = known


class Rejected(WowError):
    """A workflow's run is closed. `run_status` is `completed` or `failed`."""

    code, status = "wow.query.rejected", 409

    def __init__(self, message: str, run_status: str) -> None:
        super().__init__(message)
        self.run_status = run_status


class HandlerFailed(WowError):
    code = "wow.query.handler-failed"


class Busy(WowError):
    code, status = "wow.query.busy", 429


class QueryFailed(WowError):
    code = "wow.query.failed"


class DecodeFailed(WowError):
    code = "wow.decode.failed"


class StorageFailed(WowError):
    """The store was reached and refused, or holds something that this version cannot use."""

    code = "wow.storage.failed"


class StorageUnavailable(WowError):
    code, status = "wow.storage.unavailable", 503


class OutcomeUnknown(StorageUnavailable):
    """The store was lost while it committed, so the write may or may not be there."""


class QueryTimeout(WowError):
    code, status = "wow.query.timeout", 504


class InvalidEntry(WowError):
    """The file of a catalog's entry cannot be used."""

    code = "wow.catalog.invalid-entry"


class EntryChanged(WowError):
    """A catalog's entry is not of the kind, the type or the placeholders that its task expects."""

    code, status = "wow.catalog.entry-changed", 409


@dataclass(frozen=True)
class FailedEntity:
    index: int
    """Among the entities of its run, from 0."""
    entity: Mapping[str, Any] = field(repr=False)
    error: WowError


class RunFailed(WowError):
    """`failures` has each entity that failed. `applied` counts the writes, which are not rolled back.

    `sequel` ends the message, to say how to go on.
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
