"""All that the planner knows of one kind of record, whoever asks."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property

from wowquery.ir.statements import Capabilities
from wowquery.model.caller import Caller
from wowquery.model.schema.shapes import Schema
from wowquery.planning.paths import resolve
from wowquery.planning.places import Place

SYSTEM_COLUMNS: Mapping[str, str] = {
    "id": "aggregateId",
    "tenant": "tenantId",
    "owner": "ownerId",
    "space": "spaceId",
}


@dataclass(frozen=True, eq=False, kw_only=True)
class Rules:
    schema: Schema
    capabilities: Capabilities
    columns: Mapping[str, str]
    """The members that hold the `id`, `tenant`, `owner` and `space`, where the records have them."""
    display_comparable: bool = False
    fixed_tenant: str | None = None
    owned: bool = True
    """Whether a caller that has an owner sees only its own."""
    policy: Callable[[Caller], object] | None = None
    snapshots: "Rules | None" = None
    """For events: the rules of the snapshots that decide who sees them."""
    guards_bodies: bool = False
    must_name_ids: str | None = None
    """The setting, if one does, that refuses an events query which names no aggregate."""
    unkeyed: bool = False
    """As for a `Place`."""

    @cached_property
    def root(self) -> Place:
        return Place(self.schema, self.schema.root, self.unkeyed)

    @cached_property
    def places(self) -> Mapping[str, Place]:
        """Of the `columns`."""
        return {role: resolve(self.root, column) for role, column in self.columns.items()}

    @cached_property
    def key(self) -> tuple[Place, ...]:
        return tuple(resolve(self.root, name) for name in self.schema.key)

    @cached_property
    def indexes(self) -> tuple[tuple[Place, ...], ...]:
        """The key and the declared indexes, without the tenant that leads each."""
        tenant = self.columns.get("tenant")
        return tuple(
            tuple(resolve(self.root, path, True) for path in paths if path != tenant)
            for paths in (self.schema.key, *self.schema.indexes)
        )
