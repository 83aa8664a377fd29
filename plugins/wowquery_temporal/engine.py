"""Finds, asks, starts and signals the runs of one workflow type in Temporal.

Every call after `find` names the run that was found, so it cannot reach a later run of the same id, which may
be another tenant's.
"""

import asyncio
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any
from uuid import NAMESPACE_URL, uuid5

from temporalio.api.common.v1 import WorkflowExecution
from temporalio.api.enums.v1 import TaskQueueType
from temporalio.api.sdk.v1 import WorkflowDefinition as RunDefinition
from temporalio.api.sdk.v1 import WorkflowInteractionDefinition, WorkflowMetadata
from temporalio.api.taskqueue.v1 import TaskQueue
from temporalio.api.workflowservice.v1 import DescribeTaskQueueRequest, DescribeWorkflowExecutionRequest
from temporalio.client import WorkflowQueryFailedError
from temporalio.common import QueryRejectCondition, WorkflowIDReusePolicy
from temporalio.exceptions import WorkflowAlreadyStartedError
from temporalio.service import RPCError, RPCStatusCode

from wowquery import (
    Commit,
    HandlerFailed,
    InvalidCommit,
    InvalidQuery,
    ModelError,
    OutcomeUnknown,
    QueryTimeout,
    Rejected,
    WowError,
)
from wowquery.model.named_queries.parameters import checked_arguments
from wowquery.spi.engine import EngineRun, EngineWorkflow
from wowquery_temporal.connection import Connection, is_invalid, is_run_missing, with_request_fields
from wowquery_temporal.definition import WorkflowDefinition, in_order, with_floats
from wowquery_temporal.listing import Pace, RunListing
from wowquery_temporal.runs import RunReader, RunState

_WORKER_WAIT = 2.0
"""Seconds without an answer to a query, after which Temporal is asked whether it knows of any worker."""


class TemporalEngine(RunListing):
    """One plane's `WorkflowEngine` for one model: the source of its listing, and the calls of its runs."""

    def __init__(
        self,
        model: EngineWorkflow[RunState],
        definition: WorkflowDefinition,
        connection: Connection,
        reader: RunReader,
        pace: Pace,
        task_queue: str | None,
    ) -> None:
        super().__init__(model.name, connection, reader, definition.type_name, pace)
        self._model = model
        self._definition = definition
        self._task_queue = task_queue

    async def find(self, id: str) -> EngineRun | None:
        """As `WorkflowEngine.find`. A description is up to date, unlike the listing."""
        request = DescribeWorkflowExecutionRequest(execution=WorkflowExecution(workflow_id=id))
        await self._require_attributes()
        with self._connection.translating():
            try:
                described = await self._connection.read("describe_workflow_execution", request)
            except RPCError as error:
                if is_run_missing(error):
                    return None
                raise
        info = described.workflow_execution_info
        if info.type.name != self._definition.type_name:
            return None
        if self._known.is_outdated_by(run := self._reader.run_of(info)):
            self._expect_change(run.seen.run_id)
        if run.scope is None:
            return None
        return EngineRun(run.commit(), run.seen.run_id, run.seen.status, run.seen.close_time is None)

    async def query_names(self, run: EngineRun) -> Collection[str] | None:
        """As `WorkflowEngine.query_names`."""
        return _names((await self._handlers(run)).query_definitions)

    async def ask(self, run: EngineRun, name: str, args: Mapping[str, Any]) -> object:
        """As `WorkflowEngine.ask`. A query that the class does not declare gets its arguments in order."""
        if (reason := self._definition.unusable_queries.get(name)) is not None:
            raise ModelError(reason)
        query = self._model.queries.by_name.get(name)
        values = with_floats(list(args.values())) if query is None else in_order(query.parameters, args)
        return await self._query_run(run, name, values, query and self._definition.reply_types[name])

    async def start(self, commit: Commit, args: object) -> bool:
        """As `WorkflowEngine.start`. The id of a closed run stays taken for as long as Temporal keeps it."""
        if (task_queue := self._task_queue) is None:
            raise ModelError(
                f"{self._model.name} cannot start a run, since a workflow's class does not say which task "
                'queue its workers poll: name it in workflows(..., task_queue="...")'
            )
        values, client = self._definition.start_arguments(args), await self._connection.client()
        await self._require_attributes()
        client = with_request_fields(client, "start_workflow_execution", **_request_fields(commit))
        with self._writing():
            try:
                await client.start_workflow(
                    self._definition.type_name,
                    args=values,
                    id=str(commit.id),
                    task_queue=task_queue,
                    id_reuse_policy=WorkflowIDReusePolicy.REJECT_DUPLICATE,
                    search_attributes=self._reader.scope_attributes(commit),
                )
            except WorkflowAlreadyStartedError:
                return False
        return True

    async def signal(self, run: EngineRun, commit: Commit, name: str, args: object) -> bool:
        """As `WorkflowEngine.signal`."""
        values, client = await self._signal_arguments(run, name, args), await self._connection.client()
        client = with_request_fields(client, "signal_workflow_execution", **_request_fields(commit))
        with self._writing():
            try:
                await client.get_workflow_handle(str(commit.id), run_id=run.run_id).signal(name, args=values)
            except RPCError as error:
                if is_run_missing(error):
                    return False
                raise
        self._expect_change(run.run_id)
        return True

    async def _signal_arguments(self, run: EngineRun, name: str, args: object) -> list[Any]:
        """Temporal takes a signal of any name, so the run is asked about one that its class lacks."""
        if name in self._definition.signals:
            return self._definition.signal_arguments(name, args)
        if (names := _names((await self._handlers(run)).signal_definitions)) is None or name in names:
            return [with_floats(it) for it in checked_arguments(args, InvalidCommit).values()]
        taken = ", ".join(sorted(names)) or "none"
        raise InvalidCommit.at(
            "name", "unknown-value", f"{self._model.name} has no signal {name[:100]!r}: it takes {taken}"
        )

    async def _handlers(self, run: EngineRun) -> RunDefinition:
        """The handlers that a run has now, with those that it has set itself."""
        metadata: WorkflowMetadata = await self._query_run(
            run, "__temporal_workflow_metadata", [], WorkflowMetadata
        )
        return metadata.definition

    async def _query_run(self, run: EngineRun, name: str, values: Sequence[Any], reply_type: Any) -> Any:
        """Send a query, and give up early if it is known that no worker could answer."""
        answer = asyncio.create_task(self._send_query(run, name, values, reply_type))
        try:
            with self._connection.translating():
                await asyncio.wait([answer], timeout=_WORKER_WAIT)
                if not (answer.done() or await self._has_workers(run) or answer.done()):
                    raise self._no_worker(run)
                return await answer
        finally:
            answer.cancel()

    async def _send_query(self, run: EngineRun, name: str, values: Sequence[Any], reply_type: Any) -> Any:
        handle = (await self._connection.client()).get_workflow_handle(str(run.commit.id), run_id=run.run_id)
        label = self._model.queries.label(name[:100])
        try:
            return await handle.query(
                name, args=values, result_type=reply_type, reject_condition=QueryRejectCondition.NONE
            )
        except WorkflowQueryFailedError as error:
            raise HandlerFailed(f"{label} raised an exception in its worker") from error
        except RPCError as error:
            if (explained := self._why_unanswered(run, error)) is None:
                raise
            raise explained from error
        except (TypeError, ValueError, RuntimeError) as error:
            raise HandlerFailed(
                f"{label} has arguments or a reply that the client's data converter cannot convert "
                f"({type(error).__name__})"
            ) from error

    def _why_unanswered(self, run: EngineRun, error: RPCError) -> WowError | None:
        """Our error for a query that Temporal could not put to a run. `None` if it has another cause."""
        which = f"{self._model.name} {run.commit.id!r}"
        if error.status in (RPCStatusCode.DEADLINE_EXCEEDED, RPCStatusCode.CANCELLED):
            return QueryTimeout(f"{which} gave no answer: check that a worker is running")
        if is_invalid(error):
            return InvalidQuery.at("args", "invalid-value", "Temporal refused them: check their size")
        if error.status != RPCStatusCode.FAILED_PRECONDITION:
            return None
        if "no poller" in error.message:
            return self._no_worker(run)
        if not run.is_open:
            return Rejected(f"{which} was {run.status} before any worker ran it", run.status)
        if "not scheduled" in error.message:
            return Rejected(
                f"{which} has not begun: it waits for its cron schedule, its start delay or its next retry",
                run.status,
            )
        return HandlerFailed(f"{which} cannot be asked while its own code keeps failing")

    async def _has_workers(self, run: EngineRun) -> bool:
        """Whether any has polled the run's task queue of late. It may have stopped since."""
        request = DescribeTaskQueueRequest(
            task_queue=TaskQueue(name=run.commit.events[0].task_queue),
            task_queue_type=TaskQueueType.TASK_QUEUE_TYPE_WORKFLOW,
        )
        return bool((await self._connection.read("describe_task_queue", request)).pollers)

    def _no_worker(self, run: EngineRun) -> QueryTimeout:
        return QueryTimeout(
            f"{self._model.name} {run.commit.id!r} cannot be asked, as no worker polls its task queue "
            f"{run.commit.events[0].task_queue!r}: start one"
        )

    @contextmanager
    def _writing(self) -> Iterator[None]:
        """Translate the errors of a start or a signal."""
        with self._connection.translating(OutcomeUnknown):
            try:
                yield
            except RPCError as error:
                if not is_invalid(error):
                    raise
                raise InvalidCommit(
                    f"Temporal refused a call for {self._model.name} as invalid: check that its arguments "
                    "are within the server's size limit, 2 MB by default, and that the search attributes of "
                    "its tenant, owner and space are of type Keyword"
                ) from error
            except (TypeError, ValueError) as error:
                raise InvalidCommit.at(
                    "args",
                    "invalid-value",
                    f"cannot be encoded by the client's data converter ({type(error).__name__}): give the "
                    f"client of {self._model.name} the converter that its workers have",
                ) from None


def _names(handlers: Sequence[WorkflowInteractionDefinition]) -> list[str] | None:
    """The names of all but the built-in handlers. `None` if one has no name, as that one takes any."""
    names = [it.name for it in handlers if not it.name.startswith("__")]
    return names if all(names) else None


def _request_fields(commit: Commit) -> dict[str, Any]:
    """A commit's operator and request id, as Temporal's. Another tenant's request id is never the same."""
    request = commit.request_id and str(uuid5(NAMESPACE_URL, repr((commit.tenant, commit.request_id))))
    return {"request_id": request, "identity": commit.operator}
