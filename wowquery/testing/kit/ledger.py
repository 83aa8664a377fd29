"""The models of the kit's tests of projections, with a seeded history and a plain fold to compare with.

Bills and refunds feed a statement for each of their parties. A statement depends on the order of its events
and on each one's `source`, so a commit that is missed, repeated or out of order shows.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from random import Random
from typing import Any, TypeAlias
from zlib import crc32

from wowquery import DELETED, AggregateType, Commit, Deleted, Projection, QueryPlane, Snapshot


@dataclass(frozen=True)
class Assigned:
    """Says whose statements a document feeds from now on."""

    parties: tuple[str, ...]


@dataclass(frozen=True)
class Charged:
    """Adds to a document's total."""

    amount: int


@dataclass(frozen=True)
class Closed:
    """Deletes the statements that its document feeds, until their next event."""


@dataclass(frozen=True)
class Document:
    """The state of a bill or a refund."""

    parties: tuple[str, ...] = ()
    total: int = 0


@dataclass(frozen=True)
class Statement:
    """What a party has been charged. `digest` covers every event so far, in their order."""

    total: int
    digest: int
    last: str


def evolve_document(state: Document | None, event: object) -> Document:
    """The `evolve` of bills and refunds."""
    state = state or Document()
    if isinstance(event, Assigned):
        return replace(state, parties=event.parties)
    return replace(state, total=state.total + event.amount) if isinstance(event, Charged) else state


def parties_of(event: object, source: Snapshot[Document]) -> list[str]:
    """The `key` of statements. It raises for the party `?`."""
    if "?" in source.state.parties:
        raise LookupError
    return list(source.state.parties)


def evolve_statement(state: Statement | None, event: object, source: Any) -> Statement | Deleted | None:
    """The `evolve` of statements, which begin with a charge. It raises for an amount below zero."""
    if isinstance(event, Closed):
        return DELETED
    if state is None and not isinstance(event, Charged):
        return None
    state, amount = state or Statement(0, 0, ""), event.amount if isinstance(event, Charged) else 0
    if amount < 0:
        raise ValueError
    seen = repr((event, source.aggregate_id, source.version, source.state.total))
    return Statement(state.total + amount, crc32(seen.encode(), state.digest), source.aggregate_id)


bills, refunds = (
    AggregateType[Document](name, state=Document, events=[Assigned, Charged, Closed], evolve=evolve_document)
    for name in ("kit.bill", "kit.refund")
)
statements = Projection(
    "kit.statement",
    state=Statement,
    sources=[bills, refunds],
    key=parties_of,
    evolve=evolve_statement,
    owner=lambda state: state.last,
)

Step: TypeAlias = tuple[AggregateType[Document], Commit]
"""A commit, or with no events, the erasure of its aggregate."""
Row: TypeAlias = tuple[Statement, int, bool, str | None]
"""A statement's state, version, whether it is deleted, and its owner."""

_PARTIES = ("a", "b", "c/d", "é\0'", "kit.bill/1")


def random_steps(seed: int, tenants: Sequence[str], documents: int, erasures: float = 0) -> Iterator[Step]:
    """An endless history of so many documents of each type, in which a share of the steps are erasures."""
    chance = Random(seed)

    def event() -> object:
        if (kind := chance.random()) < 0.35:
            return Assigned(tuple(chance.choices(_PARTIES, k=chance.randrange(3))))
        return Closed() if kind > 0.92 else Charged(chance.randrange(100))

    while True:
        model, id = chance.choice([bills, refunds]), str(chance.randrange(documents))
        events = [] if chance.random() < erasures else [event() for _ in range(chance.randint(1, 3))]
        yield model, Commit(id, events, tenant=chance.choice(tenants))


async def take_step(plane: QueryPlane, step: Step) -> None:
    """Append a step's commit, or erase its aggregate."""
    model, commit = step
    if commit.events:
        await plane.append_all(model, [commit])
    else:
        await plane.erase(model, commit.id, tenant=commit.tenant)


@dataclass(frozen=True)
class _Source:
    aggregate_id: str
    version: int
    state: Document


def folded(steps: Sequence[Step]) -> dict[tuple[object, str], Row]:
    """The statements after some steps, by tenant and id, from one plain pass over what is not erased."""
    erased_at = {(model, it.tenant, it.id): n for n, (model, it) in enumerate(steps) if not it.events}
    sources, rows = dict[object, _Source](), dict[tuple[object, str], Row]()
    for number, (model, commit) in enumerate(steps):
        if number <= erased_at.get(name := (model, commit.tenant, commit.id), -1):
            continue
        source = sources.get(name, _Source(str(commit.id), 0, Document()))
        for event in commit.events:
            source = replace(source, state=evolve_document(source.state, event))
        source = sources[name] = replace(source, version=source.version + 1)
        for party in set(source.state.parties):
            state, version, deleted, _ = rows.get((commit.tenant, party), (None, 0, False, None))
            for event in commit.events:
                result = evolve_statement(state, event, source)
                state, deleted = (state, True) if result is DELETED else (result, False)
            if state is not None:
                rows[commit.tenant, party] = state, version + 1, deleted, state.last
    return rows


def as_rows(snapshots: Sequence[Snapshot[Statement]]) -> Mapping[tuple[object, str], Row]:
    """Stored statements, in the form that `folded` gives."""
    return {
        (it.tenant_id, it.aggregate_id): (it.state, it.version, it.deleted, it.owner_id) for it in snapshots
    }
