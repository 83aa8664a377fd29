"""`JoinedRows`: the snapshots of a model that one query joins, with what the query has looked up in them."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any

from wowquery.ir.conditions import Link
from wowquery.model.commits import AggregateKey
from wowquery.model.schema.shapes import Schema
from wowquery.stores.values import StoredRow


class JoinedRows:
    """Finds the targets and the referrers of records among one model's snapshots, visible or not.

    It reads all the rows at most once for each link, so a join takes time in proportion to the two models.
    """

    def __init__(
        self, schema: Schema, rows: Mapping[AggregateKey, StoredRow], visible: Callable[[Any, Any], bool]
    ) -> None:
        self.schema = schema
        self.visible = visible
        """The compiled `JoinedModel.where`."""
        self.verdicts: dict[tuple[Hashable, int], bool] = {}
        """Whether a row meets a condition, by the compiled condition and the `id` of the row's keys."""
        self._rows = rows
        self._by_id: dict[str, list[Any]] | None = None
        self._by_target: dict[Link, dict[tuple[str | None, str], list[Any]]] = {}

    def with_id(self, tenant: str | None, id: str) -> Sequence[Any]:
        """The keys of the snapshots with this id, in one tenant or in any."""
        if tenant is not None:
            row = self._rows.get((tenant, id))
            return () if row is None else (row.keys,)
        if self._by_id is None:
            self._by_id = defaultdict(list)
            for (_, each), row in self._rows.items():
                self._by_id[each].append(row.keys)
        return self._by_id.get(id, ())

    def naming(self, link: Link, ids_in: Callable[[Any], Iterable[str]], target: Any) -> Sequence[Any]:
        """The keys of the snapshots that name a target through a link, whose ids `ids_in` reads."""
        if (index := self._by_target.get(link)) is None:
            index = self._by_target[link] = defaultdict(list)
            for (tenant, _), row in self._rows.items():
                for id in ids_in(row.keys):
                    index[tenant if link.same_tenant else None, id].append(row.keys)
        return index.get((target["tenantId"] if link.same_tenant else None, target["aggregateId"]), ())

    def detach(self) -> None:
        """Copy the rows, because a write is about to change them."""
        self._rows = dict(self._rows)
