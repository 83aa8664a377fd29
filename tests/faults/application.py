"""The application under test: two aggregate types whose state lists their entries, in versions of its code.

Accounts live in the store `main`. Cards have their log there, and are read from a copy in the store `copy`.
"""

from dataclasses import dataclass
from functools import cache, partial
from typing import Annotated

from tests.planes import plane_for
from wowquery import AggregateType, Index

MODELS = ACCOUNT, CARD = "bank.account", "bank.card"
TENANT = "acme"
WRITE_TIMEOUT = 2.0


@dataclass(frozen=True)
class Booked:
    entry: str


@dataclass(frozen=True)
class OldLedger:
    entries: tuple[str, ...]
    last: Annotated[str, Index()]


@dataclass(frozen=True)
class NewLedger(OldLedger):
    points: int


def evolve(code, ledger, event):
    """Code 0 has another state than the later ones, which differ from each other in how they fold."""
    entries = (*(ledger.entries if ledger else ()), event.entry)
    if code == 0:
        return OldLedger(entries, event.entry)
    return NewLedger(entries, event.entry, code + (ledger.points if ledger else 0))


@cache
def models_of(code):
    state, fold = NewLedger if code else OldLedger, partial(evolve, code)
    return [AggregateType(it, state=state, events=[Booked], evolve=fold, revision=code + 1) for it in MODELS]


def plane_on(urls, code, follow=True):
    """`urls` are by store. Without one for `copy`, cards are read from `main` too."""
    timeout, copy = f"{WRITE_TIMEOUT:g}s", {"store": "copy"}
    return plane_for(
        models_of(code),
        stores={name: {"url": url, "pool-size": 6} for name, url in urls.items()},
        aggregates={CARD: {"query": {"snapshot": copy, "events": copy}}} if "copy" in urls else {},
        write_timeout=timeout,
        follow=follow,
        query={"budgets": {"in-process": {"timeout": timeout, "max-list-size": 100_000}}},
    )
