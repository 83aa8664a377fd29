"""`reader.catalog`: lists the stored queries and stored updates, and binds one as a task to run."""

import asyncio
import builtins
from dataclasses import dataclass
from typing import Literal, get_args

from wowquery.catalog.entries import CatalogDirectory, CatalogEntry, EntryKind
from wowquery.catalog.tasks import CatalogTask, OnError
from wowquery.errors import EntryChanged, Forbidden, MalformedRequest
from wowquery.gateway.gateway import Gateway
from wowquery.planning.access import Access

_MAX_TIMEOUT = 2**63


@dataclass(frozen=True)
class CatalogSummary:
    """One catalog's name, and how many of its entries are stored queries (`reads`), stored updates (`writes`)
    or broken.
    """

    name: str
    reads: int
    writes: int
    broken: int


class CatalogListing:
    """The part of `Catalog` that needs no store and no reader.

    A listing reads many files, so it does that in a thread.
    """

    def __init__(self, directory: CatalogDirectory) -> None:
        self._directory = directory

    async def catalogs(self) -> builtins.list[CatalogSummary]:
        """Return a summary of each catalog, in order of name."""
        summaries = []
        for name in await asyncio.to_thread(self._directory.catalogs):
            kinds = [entry.kind for entry in await self.list(name)]
            summaries.append(
                CatalogSummary(name, kinds.count("read"), kinds.count("update"), kinds.count(None))
            )
        return summaries

    async def list(
        self, catalog: str, kind: Literal[EntryKind, "all"] = "all"
    ) -> builtins.list[CatalogEntry]:
        """Return a catalog's entries of one kind, in order of id.

        `all` includes the broken ones, each with its `error`.
        """
        _require_choice("kind", kind, (*get_args(EntryKind), "all"))
        found = await asyncio.to_thread(self._directory.entries, catalog)
        return [each.entry for each in found if kind in ("all", each.entry.kind)]

    async def get(self, catalog: str, id: str) -> CatalogEntry:
        """Return the entry with this id, or else the only one with this label.

        Raises `NotFound` if there is none, and `InvalidEntry` if it is broken.
        """
        loaded = self._directory.by_id(catalog, id)
        loaded = loaded or await asyncio.to_thread(self._directory.by_label, catalog, id)
        loaded.runnable()
        return loaded.entry


class Catalog(CatalogListing):
    """The stored queries and stored updates, as one reader uses them.

    Each run has that reader's scope, budget and masks.
    """

    def __init__(self, directory: CatalogDirectory, gateway: Gateway, access: Access) -> None:
        super().__init__(directory)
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
        """Return a task that runs the entry with this id or label.

        The entry must be of the given `kind`, and only trusted code may bind an update. `timeout` bounds each
        execution, in milliseconds, and 0 leaves that to the budget. `on_error` says whether a run stops or
        continues when an entity fails.
        """
        _require_choice("kind", kind, ("read", "update"))
        _require_choice("on_error", on_error, ("stop", "continue"))
        if type(timeout) not in (int, float) or not 0 <= timeout < _MAX_TIMEOUT:
            raise MalformedRequest.at("timeout", "invalid-value", "give milliseconds, or 0 for no bound")
        entry = await self.get(catalog, id)
        self._require_trust(kind, entry.kind)
        if entry.kind != kind:
            raise EntryChanged(
                f"{catalog}/{entry.id} is of type {entry.type}, which a task of kind {kind} does not run"
            )
        return CatalogTask(entry, timeout, on_error, self._directory, self._gateway, self._access)

    def adopt(self, task: CatalogTask) -> CatalogTask:
        """Return a task with the same entry and options, which runs as this reader."""
        self._require_trust(task.entry.kind)
        return CatalogTask(
            task.entry, task.timeout, task.on_error, self._directory, self._gateway, self._access
        )

    def _require_trust(self, *kinds: EntryKind | None) -> None:
        if "update" in kinds and self._access.caller is not None:
            raise Forbidden("only trusted code runs updates, and never over HTTP")


def _require_choice(name: str, value: object, choices: tuple[str, ...]) -> None:
    if value not in choices:
        raise MalformedRequest.at(
            name, "unknown-value", f"is {str(value)[:40]!r}: give {' or '.join(choices)}"
        )
