"""A plane for code that does not `await`."""

import atexit
import os
import threading
from collections.abc import Iterable
from typing import TYPE_CHECKING, Self, TypeVar

from msgspec import UNSET, UnsetType

from wowquery.api.blocking.portal import Portal
from wowquery.api.blocking.readers import BlockingQueryApi
from wowquery.api.blocking.shell import Shell
from wowquery.errors import PlaneClosed
from wowquery.model.aggregate import AggregateRef, AggregateType
from wowquery.model.commits import Appended, Commit
from wowquery.model.identifiers import Identifier
from wowquery.model.results import Snapshot

if TYPE_CHECKING:
    from wowquery.plane import QueryPlane

S = TypeVar("S")


class BlockingPlane:
    """Runs a plane on a thread of its own. It opens on first use, and again after a fork."""

    def __init__(self, plane: "QueryPlane") -> None:
        self._plane = plane
        self._portal: Portal | None = None
        self._process = os.getpid()
        self._closed = False
        # By process, since a fork can copy a lock that another thread holds.
        self._locks: dict[int, threading.Lock] = {}
        self._shell = shell = Shell(self._open_portal, lambda: plane)
        self.api = BlockingQueryApi(Shell(self._open_portal, lambda: plane.api))
        self.append = shell.calling(lambda it: it.append)
        self.start = shell.calling(lambda it: it.start)
        self.signal = shell.calling(lambda it: it.signal)
        self.commits = shell.iterating(lambda it: it.commits)
        self.erase = shell.calling(lambda it: it.erase)
        self.status = shell.calling(lambda it: it.status)
        self.rebuild = shell.calling(lambda it: it.rebuild)
        self.verify = shell.calling(lambda it: it.verify)
        self.prune = shell.calling(lambda it: it.prune)

    def append_all(self, model: AggregateRef, commits: Iterable[Commit]) -> Appended:
        # The iterable may use a connection that belongs to this thread, or this very plane.
        portal, plane = self._shell.reach()
        return portal.call_with(commits, lambda relayed: plane.append_all(model, relayed))

    def load(
        self, model: AggregateType[S] | type | str, id: Identifier, *, tenant: Identifier | UnsetType = UNSET
    ) -> Snapshot[S] | None:
        portal, plane = self._shell.reach()
        return portal.call(lambda: plane.load(model, id, tenant=tenant))

    def open(self) -> Self:
        self._closed = False
        self._open_portal()
        return self

    def close(self) -> None:
        with self._lock():
            portal, self._portal, self._closed = self._portal, None, True
            atexit.unregister(self.close)
            if portal is not None:
                try:
                    portal.call(self._plane.close)
                finally:
                    portal.close()

    def __enter__(self) -> Self:
        return self.open()

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _open_portal(self) -> Portal:
        portal = self._portal
        if portal is not None and self._process == os.getpid():
            return portal
        with self._lock():
            if self._closed:
                raise PlaneClosed("the plane is closed")
            if self._portal is None:
                portal = Portal()
                try:
                    portal.call(self._plane.open)
                except BaseException:
                    portal.call(self._plane.close)
                    portal.close()
                    raise
                self._portal = portal
                atexit.register(self.close)
            return self._portal

    def _lock(self) -> threading.Lock:
        lock = self._locks.setdefault(os.getpid(), threading.Lock())
        with lock:
            if self._process != os.getpid():
                _INHERITED.append((self._portal, self._plane.abandon()))
                self._portal, self._process = None, os.getpid()
        return lock


_INHERITED: list[object] = []
"""What a parent process had open. Closing it, or letting it be collected, would end the parent's sessions."""
