"""The reasons for which an import stops, and the translation of what a source raises into them."""

from collections.abc import Awaitable, Callable
from typing import TypeVar

from msgspec import UNSET

from wowquery.errors import NotCaughtUp, StorageUnavailable, WowError
from wowquery.model.commits import Commit
from wowquery.model.value_errors import redacted
from wowquery.projections.log_reading import FollowerStopped, LogReplaced
from wowquery.sources.checkpoint import ReadingProgress

T = TypeVar("T")


class ImportFailed(Exception):
    """The source raised, or gave an entry that can be neither imported nor skipped.

    It does not leave this package. The importer narrows it down to one entry, and then stops there.
    """


class CommitDiffers(ImportFailed):
    """This code makes another commit of an entry than the code that imported it did."""


class SourceTruncated(NotCaughtUp):
    """The source has lost both the first and the last entry that were imported from it.

    The log may be all that is left of the old entries, so only `wowquery rebuild --reread` drops them.
    """


class ImportOutdated(FollowerStopped):
    """The log does not hold the commits that this code would import, so only a reimport lets it go on."""

    @classmethod
    def of(cls, model: str, reason: str) -> "ImportOutdated":
        """The error for a log that a plain rebuild may reimport."""
        return cls(
            f"{model} was imported by code that reads its source in another way ({reason}): "
            f"run that code, or reimport it with `wowquery rebuild {model}`"
        )

    @classmethod
    def needs_reread(cls, model: str, reason: str) -> "ImportOutdated":
        """The error for a log that must not be dropped unasked, since a reimport may lose events."""
        return cls(
            f"{model} was imported by code that reads its source in another way ({reason}), "
            "and may hold events that the source cannot give again: run that code, or run "
            f"`wowquery rebuild {model} --reread`, which drops all that the source lacks"
        )

    @classmethod
    def would_lose_events(cls, model: str) -> "ImportOutdated":
        """The error for a reimport that is due, but whose source is known to lack imported entries."""
        return cls(
            f"{model} has to be reimported, and holds events that its source no longer has: put them "
            f"back, or run `wowquery rebuild {model} --reread`, which drops all that the source lacks"
        )


def describe(commit: Commit) -> str:
    """Which of a source's commits this is, for an error."""
    tenant = "" if commit.tenant is UNSET else f"tenant {str(commit.tenant)!r}, "
    version = getattr(commit, "version", UNSET)
    return f"{tenant}id {str(commit.id)!r}" + ("" if version is UNSET else f", version {version!r}")


def failed_at(commit: Commit, error: WowError) -> ImportFailed:
    """The error for a commit that cannot be imported."""
    return ImportFailed(f"{describe(commit)}: {error}")


def stop_error(progress: ReadingProgress) -> FollowerStopped:
    """The exception for the error that a reading has stored in the checkpoint."""
    classes: dict[str | None, type[FollowerStopped]] = {"replaced": LogReplaced, "differs": ImportOutdated}
    return classes.get(progress.cause, FollowerStopped)(progress.error or "")


async def call_source(model: str, method: Callable[..., Awaitable[T]], *arguments: object) -> T:
    """Call a method of a model's source, and raise only `StorageUnavailable` or `ImportFailed`.

    The text of an error that is not ours is withheld, since it may quote a sensitive value.
    """
    try:
        return await method(*arguments)
    except StorageUnavailable:
        raise
    except OSError as error:
        raise StorageUnavailable(
            f"the source of {model} is unavailable ({type(error).__name__})"
        ) from redacted(error)
    except SourceTruncated as error:
        way_out = f"`wowquery rebuild {model} --reread` reimports it, and drops all that it lacks"
        raise ImportFailed(f"{error}: {way_out}") from error
    except WowError as error:
        raise ImportFailed(str(error)) from error
    except Exception as error:
        raise ImportFailed(f"reading it raised {type(error).__name__}") from redacted(error)
