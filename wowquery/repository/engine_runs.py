"""Starts and signals the runs of a workflow that an engine runs, with the checks that an append has."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import replace
from typing import Any, Final

from msgspec import UNSET

from wowquery.errors import AggregateNotFound, InvalidCommit, OutcomeUnknown, Rejected, VersionConflict
from wowquery.log.pending import aggregate_key
from wowquery.model.commits import Commit, Receipt
from wowquery.model.identifiers import DEFAULT_TENANT, NOBODY, identifier
from wowquery.model.workflow import EngineRun, EngineWorkflow, WorkflowEngine
from wowquery.repository.in_flight import InFlightCalls

FORWARDED: Final = Receipt(0, 0)
"""The receipt of a start or a signal that an engine has stored. No log of ours has it."""
_ABSENT = {"owner": (UNSET, NOBODY), "space": (UNSET, NOBODY), "request_id": (None,), "operator": (None,)}
"""For each identifier that a commit may have: the values that say that it has none."""


class EngineRuns:
    """The runs that one model has in its engine, each in its tenant."""

    def __init__(
        self,
        model: EngineWorkflow[Any],
        engine: WorkflowEngine,
        fixed_tenant: str | None,
        in_flight: InFlightCalls,
        timeout: float,
    ) -> None:
        self.engine = engine
        self._model = model
        self._fixed_tenant = fixed_tenant
        self._in_flight = in_flight
        self._timeout = timeout

    async def find(self, tenant: str, id: str) -> EngineRun | None:
        """The latest run of an id, unless it is in another tenant."""
        run = await self.engine.find(id)
        if run is None or (run.commit.tenant is not UNSET and run.commit.tenant != tenant):
            return None
        return run if "tenant" in self._model.scope or tenant == self._only_tenant else None

    async def start(self, commit: Commit, args: object) -> Receipt:
        """Start a run. The error for an id that is taken is the same, whoever has it."""
        if commit.expected_version == 0:
            commit = replace(commit, expected_version=None)
        commit = self._checked(commit, [it for it in ("owner", "space") if it not in self._model.scope])
        if "tenant" not in self._model.scope and commit.tenant != self._only_tenant:
            raise self._refusal("tenant")
        async with self._writing("start"):
            if await self.engine.start(commit, args):
                return FORWARDED
        raise VersionConflict(
            f"the id {commit.id!r} is taken in {self._model.engine}, where ids are shared by all tenants and "
            "workflows: give each run an id of its own, such as a UUID",
            version=1,
        )

    async def signal(self, commit: Commit, name: str, args: object) -> Receipt:
        """Signal the latest run of an id, or its successor if it continues as new meanwhile."""
        commit, closed_run = self._checked(commit, ["owner", "space"]), None
        if not isinstance(name, str):
            raise InvalidCommit.at("name", "invalid-value", f"is of type {type(name).__name__}: give text")
        identifier(name, "name")
        which = f"{self._model.name} {commit.id!r}"
        async with self._writing("signal"):
            while run := await self.find(str(commit.tenant), str(commit.id)):
                # A closed run is signalled too if this may repeat a request, which only the engine can tell.
                if run.run_id == closed_run or not (run.is_open or commit.request_id):
                    raise Rejected(f"{which} is {run.status}, and takes no more signals", run.status)
                if await self.engine.signal(run, commit, name, args):
                    return FORWARDED
                closed_run = run.run_id
        raise AggregateNotFound(f"there is no {which}: start it first")

    @property
    def _only_tenant(self) -> str:
        """The tenant of all the runs, if they have none of their own."""
        return self._fixed_tenant or DEFAULT_TENANT

    def _checked(self, commit: Commit, refused: list[str]) -> Commit:
        """The commit with its identifiers as text. Raises `InvalidCommit` for what the engine cannot do."""
        for keyword in ("time", "expected_version", *refused):
            if getattr(commit, keyword) not in (None, UNSET):
                raise self._refusal(keyword)
        if commit.tenant is UNSET and self._fixed_tenant is None and "tenant" in self._model.scope:
            raise self._model.missing_tenant_error(InvalidCommit)
        tenant, id = aggregate_key(self._model, self._fixed_tenant, commit.id, commit.tenant)
        texts: dict[str, Any] = {
            keyword: identifier(value, keyword)
            for keyword, absent in _ABSENT.items()
            if (value := getattr(commit, keyword)) not in absent
        }
        return Commit(id, (), tenant=tenant, **texts)

    def _refusal(self, keyword: str) -> InvalidCommit:
        model = self._model
        way_out = "leave it out"
        if keyword in ("tenant", "owner", "space") and keyword not in model.scope:
            way_out += f", or declare the model with {keyword}="
        return InvalidCommit.at(
            keyword,
            "unsupported-capability",
            f"cannot be given to {model.engine} for {model.name}: {way_out}",
        )

    @asynccontextmanager
    async def _writing(self, what: str) -> AsyncIterator[None]:
        try:
            async with self._in_flight.call(), asyncio.timeout(self._timeout or None):
                yield
        except TimeoutError:
            raise OutcomeUnknown(
                f"{self._model.engine} did not confirm the {what} of {self._model.name} in "
                f"{self._timeout:g}s: repeat it with a request_id, or raise wow.write-timeout"
            ) from None
