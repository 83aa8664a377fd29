"""What each commit changed."""

from collections.abc import Iterator, Sequence
from itertools import zip_longest
from typing import Any

from wowquery.cli.columns import Row

_WATCHED = ("state", "ownerId", "spaceId", "deleted")


def with_changes(commits: Sequence[Row]) -> Iterator[Row]:
    """Each commit with `changes` from the one before. It compares masked states, so it uncovers nothing."""
    before: Row = {"deleted": False}
    for commit in commits:
        changes = [change for name in _WATCHED for change in _changes(name, before.get(name), commit[name])]
        yield commit | {"changes": changes}
        before = commit


def _changes(path: str, before: Any, after: Any) -> Iterator[Row]:
    if isinstance(after, dict) and after and isinstance(before, dict | None):
        old = before or {}
        for name in old | after:
            yield from _changes(f"{path}.{name}", old.get(name), after.get(name))
    elif isinstance(before, list) and isinstance(after, list):
        for index, pair in enumerate(zip_longest(before, after)):
            yield from _changes(f"{path}.{index}", *pair)
    elif before != after:
        yield {"path": path, "before": before, "after": after}
