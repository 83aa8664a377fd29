from dataclasses import dataclass

import pytest

from tests.planes import plane_for
from tests.projections.multi_stream.billing import (
    Billed,
    Paid,
    balances,
    balances_with,
    invoices,
    invoices_with,
    payments,
    plane_at,
)
from wowquery import AggregateType, F, ModelError, SettingsError


async def awaited(event, source): ...


@dataclass
class Numbered:
    phone: int


@pytest.mark.parametrize(
    ("keywords", "fault"),
    [
        ({"sources": []}, "sources must be a list of one or more aggregate types"),
        ({"sources": invoices}, "sources must be a list"),
        ({"sources": ["billing.invoice"]}, "billing.invoice is no aggregate type: give an AggregateType"),
        ({"sources": [balances]}, "billing.balance is a projection, which has no events"),
        ({"key": lambda event: 1}, "key must be a function of an event and its source"),
        ({"key": awaited}, "key must be a function .* not async"),
        (
            {"evolve": lambda state, event: state},
            "evolve must be a function of a state, an event and its source",
        ),
        ({"owner": "ann"}, "owner must be a function of a state"),
        ({"sources": [invoices_with(policy=lambda caller: F.match_all())]}, "billing.invoice has a policy"),
        ({"indexes": [["commitTime"]]}, "commitTime, but a projection has no events"),
        ({"state": Numbered}, "state.phone: .* mark of a source's field .* not_sensitive"),
    ],
)
def test_a_bad_declaration_names_its_cause(keywords, fault):
    with pytest.raises(ModelError, match=fault):
        balances_with(**keywords)


async def test_a_source_must_be_a_model_of_the_plane():
    with pytest.raises(ModelError, match=r"its source billing\.payment is not among this plane's models"):
        await plane_for([invoices, balances]).open()


@pytest.mark.parametrize(
    ("model", "setting", "error", "fault"),
    [
        (
            payments,
            {"log": {"store": "b"}},
            ModelError,
            "invoice is in wow.stores.main and .* in wow.stores.b",
        ),
        (balances, {"log": {"store": "b"}}, SettingsError, "log.store: a projection has no log"),
        (balances, {"query": {"events": {"store": "b"}}}, SettingsError, "a projection has no events"),
        (balances, {"tenant": "acme"}, SettingsError, "rows in its sources' tenants"),
    ],
)
async def test_a_projection_is_where_its_sources_are(model, setting, error, fault):
    stores = {"main": {"url": "memory://"}, "b": {"url": "memory://"}}
    with pytest.raises(error, match=fault):
        await plane_for(
            [invoices, payments, balances], stores=stores, aggregates={model.name: setting}
        ).open()


async def test_it_may_not_take_the_name_of_a_log(memory_url):
    earlier = AggregateType(balances.name, state=Paid, events=[Paid], evolve=lambda _, event: event)
    async with plane_at(memory_url, earlier):
        pass
    with pytest.raises(ModelError, match="holds the log of an aggregate type of this name"):
        await plane_at(memory_url).open()


async def test_nothing_is_written_to_it(memory_url):
    async with plane_at(memory_url) as plane:
        for call in plane.append(balances, "a", [Billed("a", 1)]), plane.erase(balances, "a"):
            with pytest.raises(ModelError, match=r"billing\.balance is a projection, which has no log"):
                await call


def test_its_generation_changes_with_its_code_and_with_its_sources():
    variants = [
        balances,
        balances_with(key=lambda event, source: source.aggregate_id),
        balances_with(evolve=lambda balance, event, source: balance),
        balances_with(owner=lambda balance: balance.customer),
        balances_with(space=lambda balance: balance.customer),
        balances_with(sources=[invoices]),
        balances_with(sources=[invoices_with(evolve=lambda _, event: event), payments]),
    ]
    assert len({each.fingerprint for each in variants}) == len(variants)
    same = balances_with(sources=[payments, invoices], indexes=[["state.owed"]])
    assert same.fingerprint == balances.fingerprint
