"""What planners and stores know of one kind of record."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal, TypeAlias

from wowquery.model.shapes import Object

RecordKind: TypeAlias = Literal["snapshot", "events", "dataset"]


@dataclass(frozen=True, eq=False)
class Schema:
    model: str
    kind: RecordKind
    root: Object
    key: tuple[str, ...]
    """The members that identify a record, in order. Empty for a dataset with no identity."""
    indexes: tuple[tuple[str, ...], ...] = ()
    """Declared indexes, as paths. A store leads each with the tenant and ends it with the key."""
    former_names: Mapping[str, str] = field(default_factory=dict)
    """Paths that queries may still use, and the path that each means now."""
