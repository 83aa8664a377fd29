"""What the sources for other event stores' tables share: each is a `TableSource` that is made for a model."""

from collections.abc import Callable, Mapping
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, TypeAlias, TypedDict

from wowquery import AggregateType, Commit, ModelError, Source
from wowquery.model.aggregate import is_plain_function
from wowquery.model.identifiers import Identifier
from wowquery.model.versions.code_digest import code_digest
from wowquery.spi.source import Reading
from wowquery_sql.following.event_names import EventNames
from wowquery_sql.following.rows import TableRow
from wowquery_sql.following.table_source import TableSource


class ScopeFunctions(TypedDict, total=False):
    """Functions of a row that give the members of its commit which the event store has no place for."""

    tenant: Callable[[TableRow], Identifier]
    owner: Callable[[TableRow], Identifier | None]
    space: Callable[[TableRow], Identifier | None]
    operator: Callable[[TableRow], Identifier | None]


Scope: TypeAlias = Callable[[TableRow], dict[str, Any]]
"""Calls the `ScopeFunctions`, and gives their results as keywords of a commit."""


@dataclass(frozen=True)
class EventStoreSource:
    """What `message_db` and `marten` return: a table, read under the names of its model's events."""

    table: TableSource
    commit: Callable[[EventNames, Scope, TableRow], Commit[Any] | list[Commit[Any]] | None]
    streams: str
    """Says which streams are the model's."""
    scope: Mapping[str, Any]
    computed: Mapping[str, str] = field(default_factory=dict)
    uuids: bool = True
    """Whether text that spells a UUID is taken for it."""
    is_overwritten: Callable[[TableRow], bool] | None = None
    """As `TableSelection.is_overwritten`."""

    def __post_init__(self) -> None:
        if str(self.table.url).startswith("sqlite"):
            raise ModelError(f"the source {self.table.table}: url must be postgresql://")
        if not isinstance(self.uuids, bool):
            raise ModelError(f"the source {self.table.table}: uuids must be True or False")
        for name, function in self.scope.items():
            if name not in ScopeFunctions.__annotations__:
                raise ModelError(f"the source {self.table.table} has no keyword {name}")
            if not is_plain_function(function, 1):
                raise ModelError(
                    f"the source {self.table.table}: {name} must be a function of a row, not async"
                )

    def reading(self, model: AggregateType[Any]) -> Reading:
        """Describe how rows become commits. That depends on the model's names, by which they are read."""
        code = (
            f"{model.revision} {self._code_digest if model.track_code else ''} {EventNames(model).summary()}"
        )
        return Reading({"streams": self.streams}, code, picks_entries=True, spells_uuids=self.uuids)

    def connect(self, model: AggregateType[Any]) -> AbstractAsyncContextManager[Source]:
        """Connect for one plane, which calls this as it opens."""
        commit = partial(self.commit, EventNames(model), self._scope_of)
        return replace(self.table, commit=commit, computed=self.computed).connect(model, self.is_overwritten)

    def _scope_of(self, row: TableRow) -> dict[str, Any]:
        return {name: function(row) for name, function in self.scope.items()}

    @cached_property
    def _code_digest(self) -> str:
        return code_digest([part for name in sorted(self.scope) for part in (name, self.scope[name])])
