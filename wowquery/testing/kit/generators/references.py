"""Makes random parties and deals, and queries that follow the references between them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from typing import NamedTuple, get_args
from uuid import UUID

from hypothesis import strategies as st

from wowquery.planning.links import MAX_REFERENCES
from wowquery.testing.kit.deals import Deal, Hiding, LinkedRow, Party, Share, deals, parties
from wowquery.testing.kit.generators.queries import Document, FieldChoice, Nesting, QueryGenerator, queries
from wowquery.testing.kit.generators.states import StateGenerator, state_generators

LINKED_BUDGET = {"budgets": {"in-process": {"max-references": MAX_REFERENCES}}}
"""The settings under `wow.query` that these queries need."""

_BANK = UUID(int=0xAB)
_PARTY_IDS = ("a", "A", "é\0", "7", "07", "-1", str(_BANK), str(_BANK).upper())
_DEAL_IDS = ("a", "b", "c", "d", "e", "f", "g", "h", "7")
_TOO_LONG = Decimal("1E+2000")
"""Exact arithmetic fails on it, so a store that computes with a hidden row gives itself away."""

_CHAINS: Mapping[str, Sequence[str]] = {
    deals.name: ("refs.party.", "refs.party.", "refs.agent.", "refs.bank.", "refs.party.refs.parent."),
    parties.name: ("refs.parent.", "refs.parent.refs.parent."),
}
_REFERENCES: Mapping[str, Sequence[str]] = {
    deals.name: ("party", "agent", "bank", "witnesses", "holder"),
    parties.name: ("parent",),
}


class LinkedExample(NamedTuple):
    """One random test: two sets of rows that a caller cannot tell apart, and queries with their models."""

    rows: list[LinkedRow]
    twin: list[LinkedRow]
    """The same visible rows with other secrets, and other hidden rows."""
    queries: list[tuple[str, Document]]
    small_numbers: bool


@st.composite
def linked_examples(draw: st.DrawFn) -> LinkedExample:
    """The strategy for a `LinkedExample`."""
    generator = draw(state_generators(draw(st.randoms(use_true_random=True))))
    random, make = generator.random, _RowGenerator(generator)
    every = [*((Party, id) for id in _PARTY_IDS), *((Deal, id) for id in _DEAL_IDS)]
    visible = [each for each in every if random.random() < 0.65]
    shown = [LinkedRow(id, make.state(cls)) for cls, id in visible]
    rows, twin = (
        [*map(make.with_other_secret, shown), *(make.hidden(*it) for it in every if it not in visible)]
        for _ in range(2)
    )
    # An id that is visible in one tenant is taken in another too.
    twin += [LinkedRow(row.id, make.state(type(row.state)), "tenant") for row in shown]
    twin = [row for row in twin if row.hidden_by is None or random.random() < 0.8]
    asked = [*_queries(generator, deals.name), *_queries(generator, parties.name)]
    return LinkedExample(rows, twin, asked, generator.small_numbers)


def follows_references(query: Document) -> int:
    """How often a query names a reference, outside its `include`."""
    return repr(query).count("refs.") + repr(query).count("'referrers'")


@dataclass(frozen=True)
class _RowGenerator:
    generator: StateGenerator

    def state(self, cls: type[Party | Deal]) -> Party | Deal:
        random, members = self.generator.random, vars(self.generator.state())
        if cls is Party:
            return Party(**members, parent_id=self._id_or_none())
        return Deal(
            **members,
            party_id=self._id_or_none(),
            agent_id=random.choice([7, 7, -1, 0, None]),
            bank_id=random.choice([_BANK, _BANK, UUID(int=1), None]),
            witness_ids=random.choice([random.choices(_PARTY_IDS, k=size) for size in range(4)] + [None]),
            shares=[Share(self._id_or_none()) for _ in range(random.randint(0, 2))],
        )

    def with_other_secret(self, row: LinkedRow) -> LinkedRow:
        secret, state = self.generator.random.choice("aA7"), row.state
        changed = (
            replace(state, secret=secret) if isinstance(state, Party) else replace(state, informer_id=secret)
        )
        return row._replace(state=changed)

    def hidden(self, cls: type[Party | Deal], id: str) -> LinkedRow:
        random, state = self.generator.random, self.state(cls)
        return LinkedRow(
            id, random.choice([state, replace(state, amount=_TOO_LONG)]), random.choice(get_args(Hiding))
        )

    def _id_or_none(self) -> str | None:
        return self.generator.random.choice([*_PARTY_IDS, "nobody", "", None])


@dataclass(frozen=True)
class _LinkedQueryGenerator(QueryGenerator):
    """Draws queries of one model, whose fields are also those at the end of one `chain` of references."""

    model: str
    chain: str

    @classmethod
    def of(cls, generator: StateGenerator, model: str) -> "_LinkedQueryGenerator":
        return cls(generator, model, generator.random.choice(_CHAINS[model]))

    def filter(self, level: Nesting = "root", depth: int = 2) -> Document:
        if level != "root" or not depth or self._pick([True, True, False]):
            return super().filter(level, depth)
        test = self._related(depth - 1)
        return {"op": "nor", "operands": [test]} if self._pick([False, False, True]) else test

    def _related(self, depth: int) -> Document:
        """A test of a record's targets or of its referrers."""
        if self.model == parties.name and self._pick([True, True, False]):
            model = self._pick([deals.name, deals.name, parties.name])
            test = {"op": "referrers", "model": model, "reference": self._pick(_REFERENCES[model])}
        else:
            model = parties.name
            paths = [self.chain.removesuffix("."), *(f"refs.{name}" for name in _REFERENCES[self.model])]
            test = {"op": "element-match", "field": self._pick(paths)}
        predicate = self.of(self.generator, model).filter("root", depth)
        return {**test, "predicate": self._pick([predicate, predicate, {"op": "match-all"}])}

    def _paths(self, level: Nesting) -> list[FieldChoice]:
        own = super()._paths(level)
        if level != "root":
            return own
        return [*own, *[path._replace(text=self.chain + path.text) for path in own] * 2]

    def _list_below(self, level: Nesting) -> tuple[str, Nesting]:
        path, inner = super()._list_below(level)
        return self._pick(["", self.chain]) + path if level == "root" else path, inner


def _queries(generator: StateGenerator, model: str) -> list[tuple[str, Document]]:
    random, names = generator.random, _REFERENCES[model]
    found = queries(_LinkedQueryGenerator.of(generator, model))
    for query in found:
        if query["kind"] in ("list", "paged", "cursor"):
            query["include"] = random.sample(names, random.randint(0, min(2, len(names))))
    return [(model, query) for query in found if follows_references(query) <= MAX_REFERENCES - 2]
