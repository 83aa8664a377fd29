"""Answers named queries. The gateway decides who sees an aggregate, and masks its state.

One call of a handler, on its thread.

The built-in queries, and what `__query_types` says of each query.
"""

import inspect
from collections.abc import Iterable, Mapping
from typing import Any, Final, Literal, TypeAlias

import msgspec
from msgspec import structs

from wowquery.errors import AggregateNotFound, Forbidden, HandlerFailed, InvalidQuery, Rejected, UnknownQuery
from wowquery.gateway.aggregate_read import AggregateRead
from wowquery.gateway.authorization import audit
from wowquery.gateway.gateway import Gateway
from wowquery.gateway.targets import QueryTarget
from wowquery.handlers.thread_permits import HandlerThreads, ThreadPermit
from wowquery.handlers.tracebacks import raised
from wowquery.handlers.workflows.checkout import Checkout, RunCheckouts
from wowquery.handlers.workflows.run import RunStatus
from wowquery.handlers.workflows.workflow_type import WorkflowType
from wowquery.model.aggregate import AggregateType, ModelRef
from wowquery.model.codec.exact import decode_json, encode_json
from wowquery.model.identifiers import Identifier
from wowquery.model.named_queries.guard import HandlerGuard
from wowquery.model.named_queries.hidden_values import misuse_in
from wowquery.model.named_queries.parameters import checked_arguments
from wowquery.model.named_queries.registry import NamedQuery
from wowquery.model.value_errors import InvalidValue
from wowquery.planning.access import Access
from wowquery.planning.operands import quote_operand

RejectCondition: TypeAlias = Literal["not-open", "not-completed-cleanly"]

_REJECTED: Mapping[str | None, tuple[RunStatus, ...]] = {
    None: (),
    "not-open": ("completed", "failed"),
    "not-completed-cleanly": ("failed",),
}


class NamedQueryRunner:
    def __init__(self, gateway: Gateway, threads: HandlerThreads) -> None:
        self._gateway = gateway
        self._threads = threads
        self._lender = RunCheckouts()

    def prepare(
        self, model: ModelRef, id: Identifier, name: str, args: object, access: Access
    ) -> "NamedQueryCall":
        served = self._gateway.target(model, "snapshot")
        if not isinstance(name, str):
            raise InvalidQuery.at(
                "name", "value-mismatch", f"{quote_operand(name)} is not the name of a query"
            )
        read = self._gateway.read_aggregate(served.name, id, access)
        return NamedQueryCall(
            served, read, name, checked_arguments(args, InvalidQuery), access, self._threads, self._lender
        )


class NamedQueryCall(msgspec.Struct):
    served: QueryTarget
    read: AggregateRead
    name: str
    args: Mapping[str, Any]
    access: Access
    threads: HandlerThreads
    lender: RunCheckouts

    async def decoded(self, returns: Any, reject: RejectCondition | None) -> Any:
        """With no type to return: dicts and lists, with fractions as `Decimal`."""
        if returns is None:
            return decode_json(await self.json(reject))
        queries = self.read.model.queries
        reply_type = queries.reply_codec(returns)
        json = await self.json(reject)
        return reply_type.decode(json, self.access.revealed, queries.label(self.name))

    async def json(self, reject: str | None) -> bytes:
        return await self.read.observed("ask", self._json(reject))

    async def _json(self, reject: str | None) -> bytes:
        model = self.read.model
        if not isinstance(reject, str | None) or reject not in _REJECTED:
            raise InvalidQuery.at(
                "reject",
                "value-mismatch",
                f'{quote_operand(reject)} is not "not-open" or "not-completed-cleanly"',
            )
        if isinstance(model, WorkflowType):
            return await self._of_workflow(model, _REJECTED[reject])
        if reject is not None:
            raise InvalidQuery.at(
                "reject", "unsupported-capability", f"{model.name} is not a workflow: drop it"
            )
        return await self._of_aggregate(model)

    async def _of_aggregate(self, model: AggregateType[Any]) -> bytes:
        queries = model.queries.by_name
        if self.name == QUERY_TYPES:
            self._take_no_arguments()
            await self._record()
            return listing(queries, [QUERY_TYPES])
        if (query := queries.get(self.name)) is None:
            raise unknown(model.name, self.name, queries, [QUERY_TYPES])
        args, record = self._bind(query), await self._record()
        self._audit(query)
        what = model.queries.label(self.name)

        def answer() -> bytes | HandlerFailed:
            state = model.snapshots.row_for_handler(record, query.revealed).state
            return call(what, query, state, args, query.revealed, self.access.revealed)

        async with self._seat() as seat:
            return _reply(await seat.run(answer))

    async def _of_workflow(self, model: WorkflowType, rejected: tuple[RunStatus, ...]) -> bytes:
        caller = self.access.caller
        if self.name == STACK_TRACE and self.access.entry == "http" and not (caller and caller.cross_scope):
            raise Forbidden(f"{STACK_TRACE} shows source paths, so only a cross_scope caller may ask it")
        record = await self._record()
        async with self._seat() as seat, self.lender.loan(self.read, record) as loan:
            if (status := loan.run.status) in rejected:
                raise Rejected(f"{model.name} {self.read.key[1]!r} is {status}", status)
            return await self._of_run(model, loan, seat)

    async def _of_run(self, model: WorkflowType, loan: Checkout, seat: ThreadPermit) -> bytes:
        run, built_in = loan.run, (QUERY_TYPES, STACK_TRACE)
        if self.name in built_in:
            self._take_no_arguments()
            return (
                listing(run.queries, built_in) if self.name == QUERY_TYPES else encode_json(run.stack_trace())
            )
        if (query := run.queries.get(self.name)) is None:
            raise unknown(model.name, self.name, run.queries, built_in)
        model.require_askable(query, self.access.revealed)
        args, what = self._bind(query), model.queries.label(self.name)
        self._audit(query)

        def answer() -> bytes | HandlerFailed:
            return call(what, query, run.instance, args, model.has_secrets, self.access.revealed)

        return _reply(await loan.show(seat, answer))

    def _seat(self) -> ThreadPermit:
        return self.threads.seat(self.served, self.access)

    async def _record(self) -> bytes:
        if (record := await self.read.latest()) is None:
            raise AggregateNotFound(f"there is no {self.served.name} of that id")
        return record

    def _bind(self, query: NamedQuery) -> dict[str, Any]:
        return query.parameters.bind(self.args, InvalidQuery)

    def _take_no_arguments(self) -> None:
        for name in self.args:
            raise InvalidQuery.at(str(name)[:100], "unknown-field", f"{self.name} takes no arguments")

    def _audit(self, query: NamedQuery) -> None:
        if query.revealed and not self.access.revealed:
            audit(structs.replace(self.access, revealed=True, tenants=self.read.key[:1]), self.served.rules)


def _reply(outcome: bytes | HandlerFailed) -> bytes:
    if isinstance(outcome, HandlerFailed):
        raise outcome
    return outcome


def call(
    what: str, query: NamedQuery, subject: object, args: Mapping[str, Any], sees_secrets: bool, revealed: bool
) -> bytes | HandlerFailed:
    """The reply's JSON, masked for a reader who is `revealed` or not.

    A failure has no cause if the handler saw secrets, as causes are logged.
    """
    seclusion, cause = HandlerGuard(what), None
    try:
        with seclusion:
            reply = query.function(subject, **args) if query.takes_subject else query.function(**args)
            json = query.reply.encode(reply, revealed)
        if seclusion.misuse is None:
            return query.reply.masked(json, revealed, by_key=sees_secrets)
        message = seclusion.misuse
    except InvalidValue as refusal:
        message = f"{what} gave what its return type does not allow: {refusal.prefixed('reply')}"
    except BaseException as error:
        message, cause = seclusion.misuse or f"{what} {misuse_in(error) or raised(error)}", error
    failure = HandlerFailed(message)
    failure.__cause__ = None if sees_secrets or query.parameters.sensitive else cause
    return failure


QUERY_TYPES: Final = "__query_types"
STACK_TRACE: Final = "__stack_trace"

_BUILT_IN = {
    QUERY_TYPES: ("list", "The queries that can be asked now."),
    STACK_TRACE: ("str", "Where the run is waiting, or where it failed."),
}


def listing(queries: Mapping[str, NamedQuery], built_in: Iterable[str]) -> bytes:
    entries = [_entry(queries[name]) for name in sorted(queries)]
    for name in built_in:
        returns, description = _BUILT_IN[name]
        entries.append({"name": name, "parameters": [], "returns": returns, "description": description})
    return encode_json(entries)


def unknown(model: str, name: str, queries: Iterable[str], built_in: Iterable[str]) -> UnknownQuery:
    known = (*sorted(queries), *built_in)
    return UnknownQuery(f"{model} has no query {name[:100]!r}: it has {', '.join(known)}", known)


def description(query: NamedQuery) -> str:
    return inspect.cleandoc(query.function.__doc__ or "") if inspect.isroutine(query.function) else ""


def _entry(query: NamedQuery) -> dict[str, Any]:
    parameters = [
        {"name": name, "type": each.codec.declared.label, "required": each.required}
        for name, each in query.parameters.by_name.items()
    ]
    return {
        "name": query.name,
        "parameters": parameters,
        "returns": query.reply.declared.label,
        "description": description(query),
    }
