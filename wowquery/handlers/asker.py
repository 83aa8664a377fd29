"""Answers named queries. The gateway decides who sees an aggregate, and masks its state."""

from collections.abc import Mapping
from typing import Any, Literal, TypeAlias

import msgspec
from msgspec import structs

from wowquery.errors import AggregateNotFound, Forbidden, HandlerFailed, InvalidQuery, Rejected
from wowquery.gateway.entries import audit
from wowquery.gateway.gateway import Gateway
from wowquery.gateway.served import Served
from wowquery.gateway.states import AggregateRead
from wowquery.handlers.calls import call
from wowquery.handlers.listing import QUERY_TYPES, STACK_TRACE, listing, unknown
from wowquery.handlers.threads import Seat, Threads
from wowquery.handlers.workflows.lending import Lender, Loan
from wowquery.handlers.workflows.model import WorkflowType
from wowquery.handlers.workflows.run import Status
from wowquery.model.aggregate import AggregateType, ModelRef
from wowquery.model.codec.exact import decode_json, encode_json
from wowquery.model.identifiers import Identifier
from wowquery.model.named_queries.parameters import arguments
from wowquery.model.named_queries.registry import NamedQuery
from wowquery.planning.access import Access
from wowquery.planning.operands import quoted

Reject: TypeAlias = Literal["not-open", "not-completed-cleanly"]

_REJECTED: Mapping[str | None, tuple[Status, ...]] = {
    None: (),
    "not-open": ("completed", "failed"),
    "not-completed-cleanly": ("failed",),
}


class Asker:
    def __init__(self, gateway: Gateway, threads: Threads) -> None:
        self._gateway = gateway
        self._threads = threads
        self._lender = Lender()

    def question(
        self, model: ModelRef, id: Identifier, name: str, args: object, access: Access
    ) -> "Question":
        served = self._gateway.served(model, "snapshot")
        if not isinstance(name, str):
            raise InvalidQuery.at("name", "value-mismatch", f"{quoted(name)} is not the name of a query")
        read = self._gateway.aggregate(served.name, id, access)
        return Question(
            served, read, name, arguments(args, InvalidQuery), access, self._threads, self._lender
        )


class Question(msgspec.Struct):
    served: Served
    read: AggregateRead
    name: str
    args: Mapping[str, Any]
    access: Access
    threads: Threads
    lender: Lender

    async def decoded(self, returns: Any, reject: Reject | None) -> Any:
        """With no type to return: dicts and lists, with fractions as `Decimal`."""
        if returns is None:
            return decode_json(await self.json(reject))
        queries = self.read.model.queries
        reply_type = queries.reply_type(returns)
        json = await self.json(reject)
        return reply_type.decode(json, self.access.revealed, queries.label(self.name))

    async def json(self, reject: str | None) -> bytes:
        return await self.read.observed("ask", self._json(reject))

    async def _json(self, reject: str | None) -> bytes:
        model = self.read.model
        if not isinstance(reject, str | None) or reject not in _REJECTED:
            raise InvalidQuery.at(
                "reject", "value-mismatch", f'{quoted(reject)} is not "not-open" or "not-completed-cleanly"'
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
            state = model.snapshots.with_stand_ins(record, query.revealed).state
            return call(what, query, state, args, query.revealed, self.access.revealed)

        async with self._seat() as seat:
            return _reply(await seat.run(answer))

    async def _of_workflow(self, model: WorkflowType, rejected: tuple[Status, ...]) -> bytes:
        caller = self.access.caller
        if self.name == STACK_TRACE and self.access.entry == "http" and not (caller and caller.cross_scope):
            raise Forbidden(f"{STACK_TRACE} shows source paths, so only a cross_scope caller may ask it")
        record = await self._record()
        async with self._seat() as seat, self.lender.loan(self.read, record) as loan:
            if (status := loan.run.status) in rejected:
                raise Rejected(f"{model.name} {self.read.key[1]!r} is {status}", status)
            return await self._of_run(model, loan, seat)

    async def _of_run(self, model: WorkflowType, loan: Loan, seat: Seat) -> bytes:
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

    def _seat(self) -> Seat:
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
