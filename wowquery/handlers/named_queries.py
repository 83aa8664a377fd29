"""Answers named queries (`ask`): loads one aggregate or workflow run, and calls the handler on a thread.

The run of an `EngineWorkflow` is asked in its engine instead. The gateway decides who sees the aggregate. The
built-in queries `__query_types` and `__stack_trace` are answered here too.
"""

import inspect
from collections.abc import Iterable, Mapping
from typing import Any, Final, Literal, TypeAlias, get_args

import msgspec
from msgspec import structs

from wowquery.errors import (
    AggregateNotFound,
    Forbidden,
    HandlerFailed,
    InvalidQuery,
    QueryTimeout,
    Rejected,
    UnknownQuery,
    WowError,
)
from wowquery.gateway.aggregate_read import AggregateRead
from wowquery.gateway.gateway import Gateway
from wowquery.gateway.targets import QueryTarget
from wowquery.handlers.thread_permits import HandlerThreads, ThreadPermit
from wowquery.handlers.tracebacks import describe_raise
from wowquery.handlers.workflows.checkout import Checkout, RunCheckouts
from wowquery.handlers.workflows.workflow_type import WorkflowType
from wowquery.model.aggregate import AggregateType, ModelRef
from wowquery.model.codec.exact import decode_json, encode_json
from wowquery.model.identifiers import Identifier, identifier
from wowquery.model.named_queries.guard import HandlerGuard
from wowquery.model.named_queries.hidden_values import misuse_in
from wowquery.model.named_queries.parameters import checked_arguments
from wowquery.model.named_queries.registry import NamedQuery
from wowquery.model.value_errors import InvalidValue
from wowquery.model.workflow import EngineRun, EngineWorkflow
from wowquery.planning.access import Access
from wowquery.planning.operands import quote_operand

RejectCondition: TypeAlias = Literal["not-open", "not-completed-cleanly"]
"""Which workflow runs an ask refuses: those that have ended, or only those that have failed."""

QUERY_TYPES: Final = "__query_types"
STACK_TRACE: Final = "__stack_trace"

_BUILT_IN = {
    QUERY_TYPES: ("list", "The queries that can be asked now."),
    STACK_TRACE: ("str", "Where the run is waiting, or where it failed."),
}
"""Each built-in query's return type and description."""


class NamedQueryRunner:
    """Prepares the named queries of one plane, for the readers, HTTP and the command line."""

    def __init__(self, gateway: Gateway, threads: HandlerThreads) -> None:
        self._gateway = gateway
        self._threads = threads
        self._checkouts = RunCheckouts()

    def prepare(
        self, model: ModelRef, id: Identifier, name: str, args: object, access: Access
    ) -> "NamedQueryCall":
        """Check the model, id, name and arguments of an ask. Its `json` or `decoded` then runs it."""
        target = self._gateway.target(model, "snapshot")
        if not isinstance(name, str):
            raise InvalidQuery.at(
                "name", "value-mismatch", f"{quote_operand(name)} is not the name of a query"
            )
        read = self._gateway.read_aggregate(target.name, id, access)
        return NamedQueryCall(
            self._gateway,
            target,
            read,
            name,
            checked_arguments(args, InvalidQuery),
            access,
            self._threads,
            self._checkouts,
        )


class NamedQueryCall(msgspec.Struct):
    """One ask of a named query, ready to run."""

    gateway: Gateway
    target: QueryTarget
    read: AggregateRead
    name: str
    args: Mapping[str, Any]
    access: Access
    threads: HandlerThreads
    checkouts: RunCheckouts

    async def decoded(self, returns: Any, reject: RejectCondition | None) -> Any:
        """Ask, and decode the reply as `returns`. With `None`: dicts and lists, fractions as `Decimal`."""
        if returns is None:
            return decode_json(await self.json(reject))
        queries = self.read.model.queries
        reply_type = queries.reply_codec(returns)
        json = await self.json(reject)
        return reply_type.decode(json, self.access.revealed, queries.label(self.name))

    async def json(self, reject: str | None) -> bytes:
        """Ask, and return the reply as masked JSON."""
        return await self.read.observed("ask", self._json(reject))

    async def _json(self, reject: str | None) -> bytes:
        model = self.read.model
        if reject is not None and reject not in get_args(RejectCondition):
            raise InvalidQuery.at(
                "reject",
                "value-mismatch",
                f'{quote_operand(reject)} is not "not-open" or "not-completed-cleanly"',
            )
        if isinstance(model, WorkflowType):
            return await self._ask_workflow(model, reject)
        if isinstance(model, EngineWorkflow):
            return await self._ask_engine(model, reject)
        if reject is not None:
            raise InvalidQuery.at(
                "reject", "unsupported-capability", f"{model.name} is not a workflow: drop it"
            )
        return await self._ask_aggregate(model)

    async def _ask_aggregate(self, model: AggregateType[Any]) -> bytes:
        queries = model.queries.by_name
        if self.name == QUERY_TYPES:
            self._require_no_arguments()
            await self._require_record()
            return _query_types_json(queries, [QUERY_TYPES])
        if (query := queries.get(self.name)) is None:
            raise _unknown_query(model.name, self.name, queries, [QUERY_TYPES])
        args, record = self._bind(query), await self._require_record()
        self._audit(query)
        label = model.queries.label(self.name)

        def answer() -> bytes | HandlerFailed:
            state = model.snapshots.row_for_handler(record, query.revealed).state
            return _call_handler(label, query, state, args, query.revealed, self.access.revealed)

        async with self._thread_permit() as permit:
            return _reply_or_raise(await permit.run(answer))

    async def _ask_workflow(self, model: WorkflowType, reject: str | None) -> bytes:
        self._guard_stack_trace()
        record = await self._require_record()
        async with self._thread_permit() as permit, self.checkouts.checkout(self.read, record) as checkout:
            self._apply_reject(reject, checkout.run.status, checkout.run.status == "running")
            return await self._ask_run(model, checkout, permit)

    async def _ask_run(self, model: WorkflowType, checkout: Checkout, permit: ThreadPermit) -> bytes:
        run, built_in = checkout.run, (QUERY_TYPES, STACK_TRACE)
        if self.name in built_in:
            self._require_no_arguments()
            return (
                _query_types_json(run.queries, built_in)
                if self.name == QUERY_TYPES
                else encode_json(run.stack_trace())
            )
        if (query := run.queries.get(self.name)) is None:
            raise _unknown_query(model.name, self.name, run.queries, built_in)
        model.require_askable(self.name, query, self.access.revealed)
        args, label = self._bind(query), model.queries.label(self.name)
        self._audit(query)

        def answer() -> bytes | HandlerFailed:
            return _call_handler(label, query, run.instance, args, model.has_secrets, self.access.revealed)

        return _reply_or_raise(await checkout.run_handler(permit, answer))

    async def _ask_engine(self, model: EngineWorkflow[Any], reject: str | None) -> bytes:
        """Ask a run in its engine. That needs no thread, but takes a handler's permit all the same."""
        self._guard_stack_trace()

        async def answer() -> bytes | WowError:
            run = await self._require_engine_run(reject)
            try:
                reply: bytes | WowError = await self._ask_engine_run(model, run)
            except (HandlerFailed, QueryTimeout, UnknownQuery) as error:
                reply, query = error, model.queries.by_name.get(self.name)
                # Causes are logged, and the worker's text may quote a value.
                if model.has_secrets or (query and query.parameters.sensitive):
                    error.__cause__ = error.__context__ = None
            # The run may have moved to another scope, or ended, before it answered.
            await self._require_engine_run(reject)
            return reply

        try:
            async with self._thread_permit():
                outcome = await self.gateway.with_timeout(self.target, self.access, answer)
        except QueryTimeout:
            raise QueryTimeout(
                f"{model.queries.label(self.name[:100])} got no answer from {model.engine} in "
                f"{self.access.budget.timeout.total_seconds():g}s: check that a worker is running and that "
                f"the run's own code does not fail, or raise {self.access.setting('timeout')}"
            ) from None
        return _reply_or_raise(outcome)

    async def _ask_engine_run(self, model: EngineWorkflow[Any], run: EngineRun) -> bytes:
        engine, declared, built_in = self.read.engine, model.queries.by_name, (QUERY_TYPES, STACK_TRACE)
        if self.name == STACK_TRACE:
            self._require_no_arguments()
            return encode_json(await engine.ask(run, self.name, {}))
        if (query := declared.get(self.name)) is not None:
            try:
                return await self._forward(model, run, query)
            except HandlerFailed:
                # The worker's code may be older than this process's.
                if (names := await engine.query_names(run)) is None or self.name in names:
                    raise
            raise _unknown_query(model.name, self.name, names, built_in)
        names = await engine.query_names(run)
        known = declared if names is None else names
        if self.name == QUERY_TYPES:
            self._require_no_arguments()
            return _query_types_json({name: declared.get(name) for name in known}, built_in)
        if self.name.startswith("__") or not (names is None or self.name in names):
            raise _unknown_query(model.name, self.name, known, built_in)
        identifier(self.name, "name", InvalidQuery)
        return await self._forward(model, run, None)

    async def _forward(self, model: EngineWorkflow[Any], run: EngineRun, query: NamedQuery | None) -> bytes:
        """Have the engine ask a query, and mask its reply. `query` is `None` if only the run knows it."""
        revealed, label = self.access.revealed, model.queries.label(self.name[:100])
        model.require_askable(self.name[:100], query, revealed)
        args, codec = self.args, model.queries.reply_codec(Any)
        if query is not None:
            args, codec = self._bind(query), query.reply
            self._audit(query)
        try:
            reply = await self.read.engine.ask(run, self.name, args)
            return codec.masked(codec.encode(reply, revealed), revealed, by_key=model.has_secrets)
        except InvalidValue as refusal:
            raise HandlerFailed(_unfit_reply(label, refusal)) from None

    async def _require_engine_run(self, reject: str | None) -> EngineRun:
        if (run := await self.read.engine_run()) is None:
            raise self._not_found()
        self._apply_reject(reject, run.status, run.is_open)
        return run

    def _apply_reject(self, reject: str | None, status: str, is_open: bool) -> None:
        if not is_open and (reject == "not-open" or (reject and status != "completed")):
            raise Rejected(f"{self.target.name} {self.read.key[1]!r} is {status}", status)

    def _guard_stack_trace(self) -> None:
        caller = self.access.caller
        if self.name == STACK_TRACE and self.access.entry == "http" and not (caller and caller.cross_scope):
            raise Forbidden(f"{STACK_TRACE} shows source paths, so only a cross_scope caller may ask it")

    def _not_found(self) -> AggregateNotFound:
        return AggregateNotFound(f"there is no {self.target.name} of that id")

    def _thread_permit(self) -> ThreadPermit:
        return self.threads.permit(self.gateway, self.target, self.access)

    async def _require_record(self) -> bytes:
        if (record := await self.read.latest_record()) is None:
            raise self._not_found()
        return record

    def _bind(self, query: NamedQuery) -> dict[str, Any]:
        return query.parameters.bind(self.args, InvalidQuery)

    def _require_no_arguments(self) -> None:
        for name in self.args:
            raise InvalidQuery.at(str(name)[:100], "unknown-field", f"{self.name} takes no arguments")

    def _audit(self, query: NamedQuery) -> None:
        """Log that a `revealed` handler sees values for a reader who does not."""
        if query.revealed and not self.access.revealed:
            self.gateway.audit(
                self.target, structs.replace(self.access, revealed=True, tenants=self.read.key[:1])
            )


def _call_handler(
    label: str,
    query: NamedQuery,
    subject: object,
    args: Mapping[str, Any],
    sees_secrets: bool,
    revealed: bool,
) -> bytes | HandlerFailed:
    """Call a handler, on its thread, and return its reply as JSON, masked for the reader.

    A failure is returned, not raised. It has no cause if the handler saw secrets, since causes are logged.
    """
    guard, cause = HandlerGuard(label), None
    try:
        with guard:
            reply = query.function(subject, **args) if query.takes_subject else query.function(**args)
            json = query.reply.encode(reply, revealed)
        if guard.misuse is None:
            return query.reply.masked(json, revealed, by_key=sees_secrets)
        message = guard.misuse
    except InvalidValue as refusal:
        message = _unfit_reply(label, refusal)
    except BaseException as error:
        message, cause = guard.misuse or f"{label} {misuse_in(error) or describe_raise(error)}", error
    failure = HandlerFailed(message)
    failure.__cause__ = None if sees_secrets or query.parameters.sensitive else cause
    return failure


def _unfit_reply(label: str, refusal: InvalidValue) -> str:
    return f"{label} gave what its return type does not allow: {refusal.prefixed('reply')}"


def _reply_or_raise(outcome: bytes | WowError) -> bytes:
    if isinstance(outcome, WowError):
        raise outcome
    return outcome


def _unknown_query(model: str, name: str, queries: Iterable[str], built_in: Iterable[str]) -> UnknownQuery:
    known = (*sorted(queries), *built_in)
    return UnknownQuery(f"{model} has no query {name[:100]!r}: it has {', '.join(known)}", known)


def _query_types_json(queries: Mapping[str, NamedQuery | None], built_in: Iterable[str]) -> bytes:
    """Return the reply to `__query_types`. Of a query that is `None`, only the name is known."""
    entries = [_query_type(name, queries[name]) for name in sorted(queries)]
    for name in built_in:
        returns, description = _BUILT_IN[name]
        entries.append({"name": name, "parameters": [], "returns": returns, "description": description})
    return encode_json(entries)


def _query_type(name: str, query: NamedQuery | None) -> dict[str, Any]:
    if query is None:
        return {"name": name, "parameters": [], "returns": "Any", "description": ""}
    parameters = [
        {"name": name, "type": each.codec.declared.label, "required": each.required}
        for name, each in query.parameters.by_name.items()
    ]
    return {
        "name": query.name,
        "parameters": parameters,
        "returns": query.reply.declared.label,
        "description": query_description(query),
    }


def query_description(query: NamedQuery) -> str:
    """Return the docstring of a named query's handler, or an empty string."""
    return inspect.cleandoc(query.function.__doc__ or "") if inspect.isroutine(query.function) else ""
