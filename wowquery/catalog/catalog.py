"""The catalogs, as one reader uses them."""

import asyncio
import builtins
from dataclasses import dataclass
from typing import Literal, get_args

from wowquery.catalog.entries import CatalogDirectory, CatalogEntry, EntryKind
from wowquery.catalog.tasks import CatalogTask, OnError
from wowquery.errors import EntryChanged, Forbidden, MalformedRequest
from wowquery.gateway.gateway import Gateway
from wowquery.planning.access import Access

_LONGEST = 2**63


@dataclass(frozen=True)
class CatalogSummary:
    name: str
    reads: int
    writes: int
    broken: int


class CatalogListing:
    """What needs no store. A listing reads many files, so it leaves the loop."""

    def __init__(self, folder: CatalogDirectory) -> None:
        self._folder = folder

    async def catalogs(self) -> builtins.list[CatalogSummary]:
        summaries = []
        for name in await asyncio.to_thread(self._folder.catalogs):
            kinds = [entry.kind for entry in await self.list(name)]
            summaries.append(
                CatalogSummary(name, kinds.count("read"), kinds.count("update"), kinds.count(None))
            )
        return summaries

    async def list(
        self, catalog: str, kind: Literal[EntryKind, "all"] = "all"
    ) -> builtins.list[CatalogEntry]:
        """By id. `all` includes the entries that are broken, each with its `error`."""
        _require("kind", kind, (*get_args(EntryKind), "all"))
        found = await asyncio.to_thread(self._folder.entries, catalog)
        return [each.entry for each in found if kind in ("all", each.entry.kind)]

    async def get(self, catalog: str, id: str) -> CatalogEntry:
        """A label that only one entry has serves as its id. Raises if the entry is broken."""
        stored = self._folder.by_id(catalog, id)
        stored = stored or await asyncio.to_thread(self._folder.by_label, catalog, id)
        stored.runnable()
        return stored.entry


class Catalog(CatalogListing):
    def __init__(self, folder: CatalogDirectory, gateway: Gateway, access: Access) -> None:
        super().__init__(folder)
        self._gateway = gateway
        self._access = access

    async def bind(
        self,
        catalog: str,
        id: str,
        *,
        kind: EntryKind = "read",
        timeout: float = 0,
        on_error: OnError = "stop",
    ) -> CatalogTask:
        """`timeout` bounds each execution, in milliseconds. 0 leaves that to the budget."""
        _require("kind", kind, ("read", "update"))
        _require("on_error", on_error, ("stop", "continue"))
        if type(timeout) not in (int, float) or not 0 <= timeout < _LONGEST:
            raise MalformedRequest.at("timeout", "invalid-value", "give milliseconds, or 0 for no bound")
        entry = await self.get(catalog, id)
        self._require_trust(kind, entry.kind)
        if entry.kind != kind:
            raise EntryChanged(
                f"{catalog}/{entry.id} is of type {entry.type}, which a task of kind {kind} does not run"
            )
        return CatalogTask(entry, timeout, on_error, self._folder, self._gateway, self._access)

    def adopt(self, task: CatalogTask) -> CatalogTask:
        """The same binding, for this reader."""
        self._require_trust(task.entry.kind)
        return CatalogTask(task.entry, task.timeout, task.on_error, self._folder, self._gateway, self._access)

    def _require_trust(self, *kinds: EntryKind | None) -> None:
        if "update" in kinds and self._access.caller is not None:
            raise Forbidden("only trusted code runs updates, and never over HTTP")


def _require(name: str, value: object, choices: tuple[str, ...]) -> None:
    if value not in choices:
        raise MalformedRequest.at(
            name, "unknown-value", f"is {str(value)[:40]!r}: give {' or '.join(choices)}"
        )
