"""The kit's tests of datasets, which must answer as the same rows do when they are snapshots in memory."""

from abc import ABC, abstractmethod
from dataclasses import asdict, fields, make_dataclass
from decimal import Decimal
from typing import Any

import pytest

from wowquery import Caller, Commit, Dataset, F, ModelError, QueryPlane
from wowquery.testing.kit.dataset_rows import OWNERS, TENANTS, DatasetRow, dataset_rows, generator
from wowquery.testing.kit.generators.examples import answer, tolerant
from wowquery.testing.kit.generators.queries import QueryGenerator, queries
from wowquery.testing.kit.harness import Harness, case
from wowquery.testing.kit.specimens import Became, Scalars, Specimen, specimens
from wowquery.testing.planes import memory_plane

_NAME = "kit.sample"
_ROUNDS = 2


class DatasetCases(ABC):
    """The tests that this module adds to `DatasetContract`."""

    table_name: str

    @classmethod
    @abstractmethod
    def can_hold(cls, row: DatasetRow) -> bool:
        """Whether the store's format can hold a row's values."""

    @classmethod
    def rows(cls) -> list[DatasetRow]:
        """The rows of the table under test."""
        return sorted(filter(cls.can_hold, dataset_rows()), key=lambda row: (row.tenant, row.id))

    async def _plane(self, harness: Harness, **declared: Any) -> QueryPlane:
        scope = {"identity": "id", "tenant": "tenant", "owner": "owner"}
        dataset = Dataset(_NAME, **{"row": DatasetRow, "table": self.table_name, **scope, **declared})
        settings = harness.settings(query={"stream": {"chunk-size": 7}})
        return await harness.exits.enter_async_context(QueryPlane([dataset], settings=settings))

    @case
    async def test_rows_come_back_as_they_were_written(self, harness: Harness) -> None:
        everyone = (await self._plane(harness, identity=["tenant", "id"])).api.trusted().dataset(_NAME)
        assert [row async for row in everyone.stream()] == self.rows()

    @case
    async def test_a_caller_is_held_to_integer_and_uuid_scope_columns(self, harness: Harness) -> None:
        api, held = (await self._plane(harness)).api, [row for row in self.rows() if row.tenant == 7]
        owned = [row for row in held if row.owner == OWNERS[1]]
        assert 0 < len(owned) < len(held)
        for caller, expected in [
            (Caller(tenant="7"), held),
            (Caller(tenant=7, owner=OWNERS[1]), owned),
            (Caller(tenant=7, owner="ann"), []),
            *((Caller(tenant=text), []) for text in ("007", "7.0", "+7", "seven", "9" * 30)),
            (Caller(), []),
        ]:
            await harness.expect(caller, api.of(caller).dataset(_NAME).list(), expected)

    @case
    async def test_every_value_is_compared_with_every_other(self, harness: Harness) -> None:
        everyone = (await self._plane(harness)).api.trusted().dataset(_NAME)
        operands = {
            (name, value)
            for tenant in TENANTS
            for name, values in generator(tenant, for_queries=True).pools.items()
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
            await harness.expect((name, value), everyone.aggregate(metrics=metrics), expected)

    @case
    async def test_generated_queries_are_answered_as_for_snapshots_in_memory(self, harness: Harness) -> None:
        plane = await self._plane(harness)
        reference = await harness.exits.enter_async_context(memory_plane([specimens]))
        await reference.append_all(specimens, map(_commit, self.rows()))
        for tenant in TENANTS:
            right = reference.api.of(Caller(tenant=tenant)).snapshots(specimens)
            tested = plane.api.of(Caller(tenant=tenant)).dataset(_NAME)
            asked = generator(tenant, for_queries=True)
            for query in (query for _ in range(_ROUNDS) for query in queries(QueryGenerator(asked))):
                expected = tolerant(query, await answer(right, query), small_numbers=asked.small_numbers)
                await harness.expect(repr(query), answer(tested, _flat(query), "id"), expected)

    @case
    async def test_arithmetic_on_decimals_and_integers_is_exact(self, harness: Harness) -> None:
        api = (await self._plane(harness)).api
        for tenant in TENANTS[::2]:
            mine, rows = (
                api.of(Caller(tenant=tenant)).dataset(_NAME),
                [row for row in self.rows() if row.tenant == tenant],
            )
            amounts = [row.amount for row in rows if row.amount is not None]
            results = [each * tenant - each * each * Decimal("0.1") for each in amounts]
            formula = F.amount * F.tenant - F.amount * F.amount * 0.1
            for result in set(results):
                await harness.expect((tenant, result), mine.count(formula == result), results.count(result))
            total = mine.aggregate(metrics=[formula.sum("sum")])
            await harness.expect(tenant, total, [{"sum": sum(results) if results else None}])

    @case
    async def test_a_declaration_that_does_not_fit_stops_the_start(self, harness: Harness) -> None:
        for name, type_ in [
            ("numbr", int | None),
            ("text", int | None),
            ("at", bool | None),
            ("number", int),
        ]:
            row = make_dataclass("Row", [("id", str), (name, type_)])
            with pytest.raises(ModelError, match=rf"{_NAME}: .*column {name}\b"):
                await self._plane(harness, row=row, tenant=None, owner=None, shared=True)
        with pytest.raises(ModelError, match="nowhere"):
            await self._plane(harness, table="nowhere")


def _commit(row: DatasetRow) -> Commit:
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
