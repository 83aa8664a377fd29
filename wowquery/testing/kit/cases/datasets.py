"""A dataset answers as the same rows do when they are snapshots in memory."""

from abc import ABC, abstractmethod
from dataclasses import asdict, fields, make_dataclass
from decimal import Decimal
from typing import Any

import pytest

from wowquery import Caller, Commit, Dataset, F, ModelError, QueryPlane
from wowquery.testing.kit.bench import Bench, case
from wowquery.testing.kit.generating.examples import answer, tolerant
from wowquery.testing.kit.generating.queries import queries
from wowquery.testing.kit.samples import OWNERS, TENANTS, Sample, samples, world
from wowquery.testing.kit.specimens import Became, Scalars, Specimen, specimens
from wowquery.testing.planes import memory_plane

_NAME = "kit.sample"
_ROUNDS = 2


class DatasetCases(ABC):
    table_name: str

    @classmethod
    @abstractmethod
    def holdable(cls, row: Sample) -> bool: ...

    @classmethod
    def rows(cls) -> list[Sample]:
        return sorted(filter(cls.holdable, samples()), key=lambda row: (row.tenant, row.id))

    async def _plane(self, bench: Bench, **declared: Any) -> QueryPlane:
        scope = {"identity": "id", "tenant": "tenant", "owner": "owner"}
        dataset = Dataset(_NAME, **{"row": Sample, "table": self.table_name, **scope, **declared})
        settings = bench.settings(query={"stream": {"chunk-size": 7}})
        return await bench.exits.enter_async_context(QueryPlane([dataset], settings=settings))

    @case
    async def test_rows_come_back_as_they_were_written(self, bench: Bench) -> None:
        everyone = (await self._plane(bench, identity=["tenant", "id"])).api.trusted().dataset(_NAME)
        assert [row async for row in everyone.stream()] == self.rows()

    @case
    async def test_a_caller_is_held_to_integer_and_uuid_scope_columns(self, bench: Bench) -> None:
        api, held = (await self._plane(bench)).api, [row for row in self.rows() if row.tenant == 7]
        owned = [row for row in held if row.owner == OWNERS[1]]
        assert 0 < len(owned) < len(held)
        for caller, expected in [
            (Caller(tenant="7"), held),
            (Caller(tenant=7, owner=OWNERS[1]), owned),
            (Caller(tenant=7, owner="ann"), []),
            *((Caller(tenant=text), []) for text in ("007", "7.0", "+7", "seven", "9" * 30)),
            (Caller(), []),
        ]:
            await bench.expect(caller, api.of(caller).dataset(_NAME).list(), expected)

    @case
    async def test_every_value_is_compared_with_every_other(self, bench: Bench) -> None:
        everyone = (await self._plane(bench)).api.trusted().dataset(_NAME)
        operands = {
            (name, value)
            for tenant in TENANTS
            for name, values in world(tenant, for_queries=True).pools.items()
            for value in values
            if name != "colour"
        }
        for name, value in sorted(operands, key=repr):
            held = [each for row in self.rows() if (each := getattr(row, name)) is not None]
            tests = [F[name] < value, F[name] <= value, F[name] == value, F[name].in_([value, held[0]])]
            tests += [F[name] >= value, F[name] > value]
            less, same = sum(each < value for each in held), held.count(value)
            either, more = sum(each in (value, held[0]) for each in held), len(held) - less - same
            counts = [less, less + same, same, either, same + more, more]
            metrics = [F.count(f"n{index}", filter=test) for index, test in enumerate(tests)]
            expected = [{f"n{index}": count for index, count in enumerate(counts)}]
            await bench.expect((name, value), everyone.aggregate(metrics=metrics), expected)

    @case
    async def test_generated_queries_are_answered_as_for_snapshots_in_memory(self, bench: Bench) -> None:
        plane = await self._plane(bench)
        reference = await bench.exits.enter_async_context(memory_plane([specimens]))
        await reference.append_all(specimens, map(_commit, self.rows()))
        for tenant in TENANTS:
            right = reference.api.of(Caller(tenant=tenant)).snapshots(specimens)
            tested = plane.api.of(Caller(tenant=tenant)).dataset(_NAME)
            asked = world(tenant, for_queries=True)
            for query in (query for _ in range(_ROUNDS) for query in queries(asked)):
                expected = tolerant(query, await answer(right, query), tame=asked.tame)
                await bench.expect(repr(query), answer(tested, _flat(query), "id"), expected)

    @case
    async def test_arithmetic_on_decimals_and_integers_is_exact(self, bench: Bench) -> None:
        api = (await self._plane(bench)).api
        for tenant in TENANTS[::2]:
            mine, rows = (
                api.of(Caller(tenant=tenant)).dataset(_NAME),
                [row for row in self.rows() if row.tenant == tenant],
            )
            amounts = [row.amount for row in rows if row.amount is not None]
            results = [each * tenant - each * each * Decimal("0.1") for each in amounts]
            formula = F.amount * F.tenant - F.amount * F.amount * 0.1
            for result in set(results):
                await bench.expect((tenant, result), mine.count(formula == result), results.count(result))
            total = mine.aggregate(metrics=[formula.sum("sum")])
            await bench.expect(tenant, total, [{"sum": sum(results) if results else None}])

    @case
    async def test_a_declaration_that_does_not_fit_stops_the_start(self, bench: Bench) -> None:
        for name, type_ in [
            ("numbr", int | None),
            ("text", int | None),
            ("at", bool | None),
            ("number", int),
        ]:
            row = make_dataclass("Row", [("id", str), (name, type_)])
            with pytest.raises(ModelError, match=rf"{_NAME}: .*column {name}\b"):
                await self._plane(bench, row=row, tenant=None, owner=None, shared=True)
        with pytest.raises(ModelError, match="nowhere"):
            await self._plane(bench, table="nowhere")


def _commit(row: Sample) -> Commit:
    values = asdict(row)
    state = Specimen(**{each.name: values[each.name] for each in fields(Scalars)})
    return Commit(row.id, [Became(state)], tenant=row.tenant)


def _flat(part: Any) -> Any:
    """The query, with columns for the fields of a state."""
    if isinstance(part, dict):
        return {name: _flat(each) for name, each in part.items()}
    if isinstance(part, list):
        return list(map(_flat, part))
    return part.removeprefix("state.") if isinstance(part, str) else part
