"""Makes a commit of a DCB event for each aggregate that it belongs to."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

from eventsourcing.dcb.api import DCBSequencedEvent
from msgspec import UNSET

from wowquery import Commit, WowError
from wowquery.model.source import ClassifiedCommit, EntryCommits, SkippedCommit
from wowquery_eventsourcing.commits import CommitBuilder
from wowquery_eventsourcing.dcb.streams import Streams


class DcbCommits:
    """Turns events into commits that have no versions. It blocks, and is for one thread."""

    def __init__(self, streams: Streams, builder: CommitBuilder) -> None:
        self._streams = streams
        self._builder = builder

    def of(self, entry: DCBSequencedEvent) -> EntryCommits:
        """An event's commits. If it has none, the kind of object that was passed over, or `None`."""
        made = [self._builder.commit(event) for event in self._streams.split(entry)]
        commits: list[Commit] = [replace(it, version=UNSET) for it in made if isinstance(it, Commit)]
        skipped = next((it for it in made if isinstance(it, SkippedCommit)), None)
        return commits or skipped

    def as_late(self, commit: Commit, position: int, is_imported: Callable[[int], bool]) -> Commit:
        """The commit of an event that came after later ones, with the tenants that follow from them all.

        It moves its aggregate from where the imported events have left it, to where they do with this one.
        """
        assert isinstance(commit, ClassifiedCommit)
        events = self._streams.history(commit.id, is_imported)
        if events[-1].id == position:
            return commit
        for keyword, of in ("tenant", events), ("former_tenant", [it for it in events if it.id != position]):
            # An event that cannot be applied has left the aggregate where it was.
            with suppress(WowError):
                commit = replace(commit, **{keyword: self._builder.tenant_after(of)})
        return commit
