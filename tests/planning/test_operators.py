"""Every filter operator has all its parts. These tests say which one a new operator still lacks."""

from pathlib import Path
from typing import get_args

from tests.gateway.shop import orders, shop
from tests.language.documents import FILTERS
from wowquery.language import filters
from wowquery.planning.descriptor import SAMPLE_RECORD_FILTERS, sample_filters
from wowquery.planning.fields import resolve
from wowquery.planning.operators import LEAF_OPERATORS

NODES = set(get_args(filters.Filter))
OPERATORS = {op for node in NODES for op in get_args(node.__annotations__["op"])}


def test_every_node_is_lowered():
    not_leaves = {
        filters.Logical,
        filters.ElementMatch,
        filters.Referrers,
        filters.ExpressionTest,
        filters.Deletion,
    }
    assert NODES - not_leaves == set(LEAF_OPERATORS)


def test_every_operator_has_an_example_of_its_builder():
    assert {built.op for built, _ in FILTERS} == OPERATORS


async def test_the_descriptor_tries_every_operator():
    async with shop() as plane:
        version = resolve(plane.gateway.target(orders, "snapshot").rules.root, "version")
    samples = (*SAMPLE_RECORD_FILTERS, *sample_filters("version", version))
    # A descriptor lists the models that refer to its own, in place of that operator.
    assert {sample.op for sample in samples} == OPERATORS - {"referrers"}


def test_the_manual_has_every_operator():
    page = (Path(__file__).parents[2] / "docs/language.md").read_text(encoding="utf-8")
    # The manual gives these as prefixes and units.
    periods = {f"{which}-{unit}" for which in ("this", "last", "next") for unit in ("week", "month", "year")}
    assert {op for op in OPERATORS - periods if f"`{op}`" not in page} == set()
